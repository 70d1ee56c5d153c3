//! One connection to the fleet store.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mcpfence_link::message::Ask;
use redis::{Client, ConnectionAddr, ConnectionLike, Parser, RedisResult, Value};

use crate::monitor::MonitorClient;

pub(super) enum FleetConnection {
    Direct(Box<redis::Connection>),
    Local(Box<LocalConnection>),
}

/// The store's Unix socket may be closed to our user, so the monitor opens it. The redis crate
/// takes no open socket.
pub(super) struct LocalConnection {
    socket: UnixStream,
    parser: Parser,
    database: i64,
}

impl FleetConnection {
    pub fn open(
        client: &Client,
        monitor: Option<&MonitorClient>,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let info = client.get_connection_info();
        let (ConnectionAddr::Unix(_), Some(monitor)) = (info.addr(), monitor) else {
            let connection = Self::Direct(client.get_connection_with_timeout(timeout)?.into());
            connection.set_timeout(timeout)?;
            return Ok(connection);
        };
        let (opened, socket): (Result<(), String>, _) =
            monitor.ask_for_socket(&Ask::FleetSocket, timeout)?;
        opened.map_err(io::Error::other)?;
        let login = info.redis_settings();
        let mut connection = Self::Local(Box::new(LocalConnection {
            socket: socket
                .ok_or(io::Error::from(io::ErrorKind::QuotaExceeded))?
                .into(),
            parser: Parser::new(),
            database: login.db(),
        }));
        connection.set_timeout(timeout)?;
        if let Some(password) = login.password() {
            redis::cmd("AUTH")
                .arg(login.username())
                .arg(password)
                .exec(connection.commands())?;
        }
        if login.db() != 0 {
            redis::cmd("SELECT")
                .arg(login.db())
                .exec(connection.commands())?;
        }
        Ok(connection)
    }

    pub fn set_timeout(&self, timeout: Duration) -> RedisResult<()> {
        match self {
            Self::Direct(connection) => {
                connection.set_read_timeout(Some(timeout))?;
                connection.set_write_timeout(Some(timeout))
            }
            Self::Local(connection) => {
                connection.socket.set_read_timeout(Some(timeout))?;
                Ok(connection.socket.set_write_timeout(Some(timeout))?)
            }
        }
    }

    pub fn commands(&mut self) -> &mut dyn ConnectionLike {
        match self {
            Self::Direct(connection) => &mut **connection,
            Self::Local(connection) => &mut **connection,
        }
    }
}

/// One that has failed is dropped, so it is open for as long as it exists.
impl ConnectionLike for LocalConnection {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        self.socket.write_all(command)?;
        self.parser.parse_value(&self.socket)
    }

    fn req_packed_commands(
        &mut self,
        commands: &[u8],
        skipped: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        self.socket.write_all(commands)?;
        let replies = (0..skipped + count).map(|_| self.parser.parse_value(&self.socket));
        Ok(replies.collect::<RedisResult<Vec<_>>>()?.split_off(skipped))
    }

    fn get_db(&self) -> i64 {
        self.database
    }

    fn check_connection(&mut self) -> bool {
        true
    }

    fn is_open(&self) -> bool {
        true
    }
}
