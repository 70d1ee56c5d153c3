//! Asks Sentinel which server is the primary now.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use redis::{Client, ConnectionAddr, RedisResult};

use super::connection::FleetConnection;

pub(super) struct Sentinels {
    clients: Vec<Client>,
    /// Counts up to the one that is asked first.
    first: AtomicUsize,
}

impl Sentinels {
    pub(super) fn new(clients: Vec<Client>) -> Option<Self> {
        let first = fastrand::choice(0..clients.len())?.into();
        Some(Self { clients, first })
    }

    /// One that is cut off from the others goes on naming the former primary.
    pub(super) fn prefer_another(&self) {
        self.first.fetch_add(1, Ordering::Relaxed);
    }

    /// `store` has the name that Sentinel gives the store in place of its host.
    pub(super) fn connect(
        &self,
        store: &Client,
        timeout: Duration,
    ) -> RedisResult<FleetConnection> {
        let mut failure = io::Error::other("there is no Sentinel").into();
        let first = self.first.load(Ordering::Relaxed);
        for number in first..first + self.clients.len() {
            let sentinel = &self.clients[number % self.clients.len()];
            // A dead one must leave time for the next.
            match connect_through(sentinel, store, timeout / 3) {
                Ok(connection) => {
                    self.first.store(number, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

fn connect_through(
    sentinel: &Client,
    store: &Client,
    timeout: Duration,
) -> RedisResult<FleetConnection> {
    let info = store.get_connection_info().clone();
    let mut address = info.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return Err(io::Error::other("Sentinel cannot name a Unix socket").into());
    };
    let named: Option<(String, u16)> = redis::cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(&*host)
        .query(FleetConnection::open(sentinel, None, timeout)?.commands())?;
    (*host, *port) =
        named.ok_or_else(|| io::Error::other(format!("Sentinel knows no store named {host}")))?;

    let primary = Client::open(info.set_addr(address))?;
    let mut connection = FleetConnection::open(&primary, None, timeout * 3)?;
    let role: Vec<redis::Value> = redis::cmd("ROLE").query(connection.commands())?;
    if role.first() != Some(&redis::Value::BulkString(b"master".into())) {
        return Err(io::Error::other("the server that Sentinel names is not a primary").into());
    }
    Ok(connection)
}
