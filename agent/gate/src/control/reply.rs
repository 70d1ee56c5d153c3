//! Responses: one JSON object, JSON lines, a stream, or an error.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::audit::ScanError;
use crate::engine::ActionError;

const JSON: &str = "application/json";
const JSON_LINES: &str = "application/x-ndjson";

pub(crate) type Response = hyper::Response<Either<Full<Bytes>, StreamBody>>;
pub(crate) type Reply = Result<Response, Failure>;

/// Sending an error cuts the response short, so that the client cannot take it for complete.
pub(crate) type ChunkSender = mpsc::Sender<io::Result<Bytes>>;

pub(crate) struct StreamBody(mpsc::Receiver<io::Result<Bytes>>);

impl hyper::body::Body for StreamBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map_ok(Frame::data)
    }
}

fn typed(content_type: &'static str, body: Either<Full<Bytes>, StreamBody>) -> Response {
    let mut response = Response::new(body);
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub(crate) fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    typed(content_type, Either::Left(Full::new(body.into())))
}

pub(crate) fn object(value: &impl Serialize) -> Reply {
    Ok(whole(JSON, to_lines([value])?))
}

pub(crate) fn lines(rows: impl IntoIterator<Item = impl Serialize>) -> Reply {
    Ok(whole(JSON_LINES, to_lines(rows)?))
}

pub(crate) fn stream() -> (ChunkSender, Response) {
    let (sender, chunks) = mpsc::channel(1);
    (sender, typed(JSON_LINES, Either::Right(StreamBody(chunks))))
}

pub(crate) fn is_stream(response: &Response) -> bool {
    matches!(response.body(), Either::Right(_))
}

fn to_lines(rows: impl IntoIterator<Item = impl Serialize>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for row in rows {
        serde_json::to_writer(&mut body, &row)?;
        body.push(b'\n');
    }
    Ok(body)
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    pub error: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        let error = error.to_string();
        Self { status, error }
    }

    pub fn bad_request(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn into_response(self) -> Response {
        let mut response = whole(JSON, to_lines([&self]).unwrap_or_default());
        *response.status_mut() = self.status;
        response
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<ScanError> for Failure {
    fn from(error: ScanError) -> Self {
        let status = match error {
            ScanError::Query(_) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{:#}", anyhow::Error::from(error)))
    }
}

impl From<ActionError> for Failure {
    fn from(error: ActionError) -> Self {
        let status = match error {
            ActionError::NotFound(_) => StatusCode::NOT_FOUND,
            ActionError::Forbidden(_) => StatusCode::FORBIDDEN,
            ActionError::Conflict(_) => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}
