//! This file runs nginx, as a store or in front of one, and switches its faults on and off.

use std::fs;
use std::process::Command;

use super::{SECRET, Service};
use crate::support::system::which;

/// nginx shows a fault while a file of that name exists.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A fifth of the requests get 503, and a tenth 429.
    Throttles,
    /// Every PUT gets 503.
    RefusesWrites,
    /// No PUT is answered.
    HoldsWrites,
    /// Every PUT gets 413.
    TakesNothingSoLarge,
    /// Every PUT of a blob gets 400.
    RefusesBlobs,
    /// Every upload of a list to Google gets the answer for replacing an object without the right to.
    ReplacesNoList,
    /// Every request gets 400, as one for a path that bazel-remote does not know does.
    KnowsNoSuchPath,
}

impl Service {
    pub(super) fn nginx(&mut self, listen: &str, location: &str) {
        self.make_certificate("ca.pem", "key.pem");
        self.make_certificate("client.pem", "client.key");
        let root = self.directory.path().display().to_string();
        let (port, silence) = (self.port, self.silence.local_addr().unwrap());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let configuration = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
               {temporary} access_log access.log; client_max_body_size 0;
               map $request_method $if_write {{ PUT {root}; default {root}/never; }}
               map $request_method$uri $if_blob {{ ~^PUT.*/blobs/ {root}; default {root}/never; }}
               map $request_method$args $if_list {{ ~^POST.*records {root}; default {root}/never; }}
               split_clients $request_id $if_busy {{ 20% {root}; * {root}/never; }}
               split_clients again$request_id $if_limited {{ 10% {root}; * {root}/never; }}
               server {{
                 listen 127.0.0.1:{port} {listen};
                 ssl_certificate ca.pem; ssl_certificate_key key.pem;
                 ssl_client_certificate client.pem; ssl_verify_client optional;
                 location / {{
                   if (-f $if_busy/Throttles) {{ return 503; }}
                   if (-f $if_limited/Throttles) {{ return 429; }}
                   if (-f $if_write/RefusesWrites) {{ return 503; }}
                   if (-f $if_write/HoldsWrites) {{ proxy_pass http://{silence}; }}
                   if (-f $if_write/TakesNothingSoLarge) {{ return 413; }}
                   if (-f $if_blob/RefusesBlobs) {{ return 400; }}
                   if (-f $if_list/ReplacesNoList) {{ return 403 'no storage.objects.delete access'; }}
                   if (-f {root}/KnowsNoSuchPath) {{ return 400; }}
                   proxy_read_timeout 1h;
                   {location}
                 }}
               }}
             }}"
        );
        fs::write(self.path("users"), format!("user:{{PLAIN}}{SECRET}\n")).unwrap();
        fs::write(self.path("nginx.conf"), configuration).unwrap();
        let args = ["-e", "stderr", "-c", "nginx.conf", "-p", &root];
        self.spawn(port, Command::new(which("nginx")).args(args));
    }

    pub fn begin(&self, fault: Fault) {
        fs::write(self.path(&format!("{fault:?}")), "").unwrap();
    }

    pub fn end(&self, fault: Fault) {
        fs::remove_file(self.path(&format!("{fault:?}"))).unwrap();
    }

    /// One line for each request that nginx has answered.
    pub fn requests(&self) -> String {
        fs::read_to_string(self.path("access.log")).unwrap()
    }
}
