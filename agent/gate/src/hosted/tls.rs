//! The two handshakes of an inspected connection. The real server is checked before the client is
//! answered.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::server::Acceptor;
use rustls::{AlertDescription, ClientConfig, ServerConfig};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector, TlsStream};

use super::certificates::HTTP_1;
use super::sent_hellos::SentHellos;

const PATIENCE: Duration = Duration::from_secs(30);
/// A client that checks the certificate after the handshake hangs up within this. One that only
/// opened a connection for later keeps it longer.
const CHECK_TIME: Duration = Duration::from_secs(2);

pub(crate) struct TlsConfigs {
    pub toward_clients: Arc<ServerConfig>,
    pub toward_servers: Arc<ClientConfig>,
}

pub(crate) struct Decrypted {
    pub client: TlsStream<TcpStream>,
    pub server: TlsStream<TcpStream>,
    /// The client has sent data, and so has accepted our certificate.
    pub is_trusted: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeFailure {
    #[error("the client's hello is refused: {0}")]
    BadHello(String),
    #[error("the real server is refused: {0}")]
    BadServer(String),
    #[error("it does not trust mcpfence's certificate")]
    Untrusted,
    #[error("it hung up on mcpfence's certificate, so it probably does not trust it")]
    ProbablyUntrusted,
    #[error("it does not offer HTTP/1.1")]
    NoHttp1,
    /// As it would have without us.
    #[error("one side went away")]
    Gone,
}

pub(crate) async fn decrypt(
    client: TcpStream,
    server: TcpStream,
    host: &str,
    configs: TlsConfigs,
    sent: &SentHellos,
) -> Result<Decrypted, HandshakeFailure> {
    let hello = read_hello(client).await?;
    let protocols = hello.client_hello().alpn();
    if protocols.is_some_and(|mut offered| !offered.any(|it| it == HTTP_1)) {
        refuse(hello, AlertDescription::NoApplicationProtocol).await;
        return Err(HandshakeFailure::NoHttp1);
    }
    let server = match connect(server, host, configs.toward_servers, sent).await {
        Ok(server) => server,
        Err(error) => {
            let (alert, why) = match tls_error(&error) {
                Some(cause @ rustls::Error::InvalidCertificate(_)) => {
                    (AlertDescription::BadCertificate, cause.to_string())
                }
                Some(cause) => (AlertDescription::HandshakeFailure, cause.to_string()),
                None => return Err(HandshakeFailure::Gone),
            };
            refuse(hello, alert).await;
            return Err(HandshakeFailure::BadServer(why));
        }
    };

    let answered = Instant::now();
    let accepted = timeout(PATIENCE, hello.into_stream(configs.toward_clients)).await;
    let accepted = accepted.map_err(|_| HandshakeFailure::Gone)?;
    let mut client = accepted.map_err(|error| why_client_left(&error))?;
    let is_trusted = match timeout(
        CHECK_TIME.saturating_sub(answered.elapsed()),
        client.fill_buf(),
    )
    .await
    {
        Ok(Ok([])) => return Err(HandshakeFailure::ProbablyUntrusted),
        Ok(Err(error)) => return Err(why_client_left(&error)),
        Ok(Ok(_)) => true,
        Err(_) => false,
    };
    Ok(Decrypted {
        client: client.into(),
        server: server.into(),
        is_trusted,
    })
}

/// Tells the client that its host is not allowed.
pub(crate) async fn deny(client: TcpStream) {
    if let Ok(hello) = read_hello(client).await {
        refuse(hello, AlertDescription::AccessDenied).await;
    }
}

/// A hello that is malformed is answered with an alert.
async fn read_hello(client: TcpStream) -> Result<StartHandshake<TcpStream>, HandshakeFailure> {
    match timeout(
        PATIENCE,
        LazyConfigAcceptor::new(Acceptor::default(), client),
    )
    .await
    {
        Ok(Ok(hello)) => Ok(hello),
        Ok(Err(error)) => Err(match tls_error(&error) {
            Some(cause) => HandshakeFailure::BadHello(cause.to_string()),
            None => HandshakeFailure::Gone,
        }),
        Err(_) => Err(HandshakeFailure::BadHello("it stops halfway".to_owned())),
    }
}

async fn connect(
    server: TcpStream,
    host: &str,
    config: Arc<ClientConfig>,
    sent: &SentHellos,
) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let mut hello = Vec::new();
    let mut connecting = TlsConnector::from(config).connect_with(name, server, |connection| {
        // Writing to memory cannot fail.
        let _ = connection.write_tls(&mut hello);
    });
    sent.add_whole(host, &hello);
    if let Some(server) = connecting.get_mut() {
        server.write_all(&hello).await?;
    }
    timeout(PATIENCE, connecting).await?
}

async fn refuse(mut hello: StartHandshake<TcpStream>, why: AlertDescription) {
    const FATAL_ALERT: [u8; 6] = [21, 3, 3, 0, 2, 2];
    let alert = [&FATAL_ALERT[..], &[why.into()]].concat();
    // A client that has gone needs no alert.
    let _ = hello.io.write_all(&alert).await;
}

fn why_client_left(error: &io::Error) -> HandshakeFailure {
    use AlertDescription::{BadCertificate, CertificateUnknown, UnknownCA, UnsupportedCertificate};
    match tls_error(error) {
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateUnknown | UnknownCA | UnsupportedCertificate,
        )) => HandshakeFailure::Untrusted,
        // Some send their alert unencrypted, where TLS 1.3 wants it encrypted.
        Some(rustls::Error::AlertReceived(_) | rustls::Error::DecryptError) | None => {
            HandshakeFailure::ProbablyUntrusted
        }
        Some(cause) => HandshakeFailure::BadHello(cause.to_string()),
    }
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
