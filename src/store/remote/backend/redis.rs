//! This file reads and writes the objects of a remote cache in Redis, or in a Redis cluster.
//! Redis takes and gives a value only whole, so a large object is held in memory.

use std::sync::Mutex;
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::cluster::ClusterClientBuilder;
use redis::{AsyncConnectionConfig, Client, Cmd, ErrorKind, RedisError, Value};
use url::Url;

use super::age::{Age, Presence, RENEWAL_AGE};
use super::credentials::variable;
use crate::base::content::Content;
use crate::base::os::{Env, lock};
use crate::config::settings;
use crate::store::net::service::{is_on, option};
use crate::store::net::{self, NetFailure};

/// This starts every name, so that the cache can share a database with other data.
const PREFIX: &str = "nvcache/";
const MAX_VALUE_BYTES: u64 = 512 << 20;
const MAX_IDLE_CONNECTIONS: usize = 16;
/// nvcache limits the time of each request itself, so the library's limit must never be reached.
const NO_LIMIT: Duration = Duration::from_secs(86_400);

type RedisConnection = Box<dyn ConnectionLike + Send>;

pub struct Redis {
    client: Client,
    is_cluster: bool,
    expiry: Option<Duration>,
    /// Each request has a connection to itself, or a small one would wait behind a large one.
    idle: Mutex<Vec<RedisConnection>>,
}

impl Redis {
    pub fn new(url: &Url, env: &Env) -> Result<Self, NetFailure> {
        let expiry = option(url, "expire").map(|text| {
            let expiry = settings::duration(&text).filter(|it| it.as_secs() > 0);
            expiry.ok_or_else(|| NetFailure::other("expire is not a duration such as 30d"))
        });
        let mut server = url.clone();
        server.set_query(None);
        if let (None, Some(password)) = (url.password(), variable(env, "REDISCLI_AUTH")) {
            let _ = server.set_password(Some(&password.replace('%', "%25")));
        }
        let invalid =
            |_| NetFailure::other("the URL is not valid, or its path is no database number");
        Ok(Self {
            client: Client::open(server.as_str()).map_err(invalid)?,
            is_cluster: is_on(url, "cluster"),
            expiry: expiry.transpose()?,
            idle: Mutex::default(),
        })
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, NetFailure> {
        match self.ask(&command("GET", name)).await? {
            Value::BulkString(bytes) => Ok(Some(bytes)),
            Value::Nil => Ok(None),
            _ => Err(NetFailure::other("the answer is not understood")),
        }
    }

    /// The age of whatever is read. Asking for the true one would cost the call a round trip.
    pub fn presumed_age(&self) -> Age {
        self.expiry.map_or(Age::Fresh, |_| Age::Due)
    }

    /// Gives the value its whole lifetime again, if it has used up a good part of that.
    pub async fn keep(&self, name: &str) -> Result<Presence, NetFailure> {
        const NO_SUCH_KEY: Value = Value::Int(-2);
        let (expiry, seconds_left) = match (self.expiry, self.ask(&command("TTL", name)).await?) {
            (_, NO_SUCH_KEY) => return Ok(Presence::Missing),
            (Some(expiry), Value::Int(seconds @ 0..)) => (expiry, seconds as u64),
            _ => return Ok(Presence::Fresh),
        };
        let age = expiry.saturating_sub(Duration::from_secs(seconds_left));
        if age <= RENEWAL_AGE.min(expiry / 4) {
            return Ok(Presence::Fresh);
        }
        let mut renewal = command("EXPIRE", name);
        self.ask(renewal.arg(expiry.as_secs())).await?;
        Ok(Presence::Renewed)
    }

    pub async fn put(&self, name: &str, packed: &Content) -> Result<(), NetFailure> {
        if packed.size() > MAX_VALUE_BYTES {
            return Err(NetFailure::TooLarge);
        }
        let mut command = command("SET", name);
        command.arg(&*packed.bytes()?);
        if let Some(expiry) = self.expiry {
            command.arg("EX").arg(expiry.as_secs());
        }
        self.ask(&command).await.map(drop)
    }

    /// A connection that fails or times out is dropped with its request.
    async fn ask(&self, command: &Cmd) -> Result<Value, NetFailure> {
        let idle = lock(&self.idle).pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await.map_err(failure)?,
        };
        let answer = connection.req_packed_command(command).await;
        // If the server has closed one connection, it has most likely closed them all.
        let answer = answer.inspect_err(|_| lock(&self.idle).clear());
        let value = answer.and_then(Value::extract_error).map_err(failure)?;
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
        Ok(value)
    }

    async fn connect(&self) -> Result<RedisConnection, RedisError> {
        if self.is_cluster {
            let cluster = ClusterClientBuilder::new([self.client.get_connection_info().clone()])
                .connection_timeout(NO_LIMIT)
                .response_timeout(NO_LIMIT)
                .build()?;
            return Ok(Box::new(cluster.get_async_connection().await?));
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connecting = self
            .client
            .get_multiplexed_async_connection_with_config(&config);
        Ok(Box::new(connecting.await?))
    }
}

fn command(verb: &str, name: &str) -> Cmd {
    let mut command = redis::cmd(verb);
    command.arg(format!("{PREFIX}{name}"));
    command
}

/// Only the code of the server's message is shown, since the rest can repeat a command.
fn failure(error: RedisError) -> NetFailure {
    let code = error.code().unwrap_or(error.category());
    let answered = format!("the server answered {code}");
    let refused = || NetFailure::other("the credentials were refused");
    match error.code() {
        _ if error.is_connection_refusal() => NetFailure::other("connection refused"),
        _ if error.is_connection_dropped() => NetFailure::Passing("the connection broke".into()),
        _ if error.kind() == ErrorKind::AuthenticationFailed => refused(),
        Some("NOAUTH" | "WRONGPASS" | "NOPERM") => refused(),
        Some("MOVED") => NetFailure::other("it is a cluster: add ?cluster to the URL"),
        Some("LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN") => NetFailure::Passing(answered),
        _ => net::system_cause(&error).unwrap_or(NetFailure::Other(answered)),
    }
}
