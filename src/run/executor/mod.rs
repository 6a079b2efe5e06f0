//! This module runs a program on an executor, which is a cluster that speaks Bazel's Remote
//! Execution API.
//!
//! A job is packed (`package`), uploaded and run (`operation`). Whenever that gives no result, the
//! caller runs the program on this machine.

mod job;
mod operation;
mod package;

use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::base::cancel::Cancelled;
use crate::base::os::lock;
use crate::config::{Config, Service};
use crate::store::net::breaker::{Breaker, Trip};
use crate::store::net::reapi::Connection;
use crate::store::net::{self, NetFailure, RUNTIME};
pub use job::{Job, JobEnding, WORK_DIRECTORY};
use package::Package;

/// What the service is called in messages.
const ROLE: &str = "executor";
/// The list of executors is emptied at this length, because each short-lived token adds one.
const MAX_EXECUTORS: usize = 8;

/// The executors that calls have asked for. Calls with the same settings share a connection.
#[derive(Default)]
pub struct Executors(Mutex<Vec<Arc<Executor>>>);

pub struct Executor {
    service: Service,
    /// The platform properties, by which the cluster chooses a worker.
    properties: Vec<(String, String)>,
    /// Settings that are not valid are kept as a failure, which the first job reports.
    connection: Result<Connection, NetFailure>,
    breaker: Breaker,
    /// This is held while tool files are uploaded, so that jobs which start together do not all
    /// send the same compiler.
    tool_upload_lock: tokio::sync::Mutex<()>,
}

impl Executors {
    /// Returns the executor for a call, if its settings name one.
    pub fn get(&self, config: &Config) -> Option<Arc<Executor>> {
        let service = config.executor.as_ref()?;
        let properties = &config.executor_properties;
        let mut executors = lock(&self.0);
        // A connection that could not be set up is tried again, since its cause may be gone.
        // One that has failed may be dead, and is replaced after its rest.
        executors.retain(|it| it.connection.is_ok() && !it.breaker.has_rested());
        for executor in executors.iter() {
            if executor.service == *service && executor.properties == *properties {
                return Some(executor.clone());
            }
        }
        if executors.len() >= MAX_EXECUTORS {
            executors.clear();
        }
        let executor = Arc::new(Executor::new(&config.dir, service, properties));
        executors.push(executor.clone());
        Some(executor)
    }
}

impl Executor {
    fn new(cache_dir: &Path, service: &Service, properties: &[(String, String)]) -> Self {
        let connection = Connection::new(service);
        Self {
            service: service.clone(),
            properties: properties.to_vec(),
            breaker: Breaker::new(cache_dir, ROLE, service, &[]).after(&connection),
            connection,
            tool_upload_lock: Default::default(),
        }
    }

    /// Runs a job and waits for its outputs.
    pub fn run(&self, job: &Job, cancelled: Cancelled) -> JobEnding {
        let _span = tracing::debug_span!("executor").entered();
        if self.breaker.is_resting() {
            tracing::debug!("not asking the executor, which is resting after a failure");
            return JobEnding::NotRun;
        }
        let Some(package) = Package::new(job, &self.properties) else {
            tracing::debug!("this program or its arguments cannot be sent to an executor");
            return JobEnding::NotRun;
        };
        let attempt = || RUNTIME.block_on(self.run_package(job, &package, cancelled));
        let ending = match attempt() {
            // Each attempt starts by sending what the service lacks.
            Err(NetFailure::LacksInput) => attempt(),
            ending => ending,
        };
        ending.unwrap_or_else(|failure| self.rest(&failure))
    }

    async fn run_package(
        &self,
        job: &Job<'_>,
        package: &Package<'_>,
        cancelled: Cancelled<'_>,
    ) -> Result<JobEnding, NetFailure> {
        let connection = self.connection.as_ref().map_err(NetFailure::clone)?;
        let upload = async {
            self.upload_tool_files(connection, package).await?;
            let contents = package.contents.iter();
            let contents = contents.map(|(&blob, content)| (blob, content.as_ref()));
            connection.upload(&contents.collect()).await
        };
        tokio::select! {
            uploaded = upload => uploaded?,
            () = operation::until(cancelled) => return Ok(JobEnding::NotRun),
        }
        let Some(result) = operation::execute(connection, package.action, cancelled).await? else {
            return Ok(JobEnding::NotRun);
        };
        if result.exit_code != 0 {
            return Ok(JobEnding::Failed);
        }
        let outputs = operation::fetch_outputs(connection, &result, &job.outputs).await?;
        Ok(JobEnding::Succeeded(outputs))
    }

    async fn upload_tool_files(
        &self,
        connection: &Connection,
        package: &Package<'_>,
    ) -> Result<(), NetFailure> {
        let find_missing = || connection.missing(package.tool_files.keys().copied());
        if find_missing().await?.is_empty() {
            return Ok(());
        }
        let _upload_lock = self.tool_upload_lock.lock().await;
        // Another job may have sent the files while this one waited for the lock.
        for blob in find_missing().await? {
            let path = package.tool_files.get(&blob);
            let content = path
                .and_then(|path| std::fs::read(path).ok())
                .ok_or_else(|| NetFailure::other("a tool cannot be read"))?;
            connection.write(blob, content).await?;
        }
        Ok(())
    }

    /// Tests that the service answers and can run programs. It is asked even if it is resting after a
    /// failure. The error is a message for the user.
    pub fn check(&self) -> Result<(), String> {
        let describe = |failure| net::service::describe(ROLE, &self.service, failure);
        let connection = self.connection.as_ref().map_err(NetFailure::clone);
        let capabilities = connection.and_then(|it| RUNTIME.block_on(it.capabilities()));
        match capabilities.map_err(describe)?.execution_capabilities {
            Some(execution) if execution.exec_enabled => Ok(()),
            _ => Err(describe(NetFailure::other("it does not execute actions"))),
        }
    }

    /// Stops using the executor for a minute. Only the first job to fail gives a warning.
    fn rest(&self, failure: &NetFailure) -> JobEnding {
        match self.breaker.trip() {
            Trip::First => {
                let problem = format!("{failure}; compiling here for a minute");
                JobEnding::Fault(net::service::describe(ROLE, &self.service, problem))
            }
            Trip::Repeated => JobEnding::NotRun,
        }
    }
}
