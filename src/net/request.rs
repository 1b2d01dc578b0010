//! One HTTP/1.1 request on a stream of its own.

use std::error::Error;
use std::io;

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::stream::Stream;
use super::{Failure, LONGEST_MESSAGE, TOO_LONG, gzip};
use crate::history::Disconnect;

pub async fn send(mut request: Request<Bytes>, stream: Stream) -> Result<Response<Bytes>, Failure> {
    let uri = std::mem::take(request.uri_mut());
    let host = uri
        .authority()
        .and_then(|all| all.as_str().rsplit('@').next());
    let host = HeaderValue::try_from(host.unwrap_or_default()).map_err(Failure::dial)?;
    let path = uri.path_and_query().cloned();
    *request.uri_mut() = path.map_or_else(Uri::default, Uri::from);
    let takes_body = matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    );
    let length = request.body().len();
    let headers = request.headers_mut();
    // hyper states no length for an empty body, and some servers answer that with 411.
    if takes_body && !headers.contains_key(TRANSFER_ENCODING) {
        headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    headers
        .entry(ACCEPT)
        .or_insert(HeaderValue::from_static("*/*"));
    headers.entry(HOST).or_insert(host);
    // The side that closes first keeps the port for a minute, and we have the fewer.
    let close = HeaderValue::from_static("close");
    headers.entry(CONNECTION).or_insert(close);
    let exchange = async {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let answer = async move {
            let (head, body) = sender
                .send_request(request.map(Full::new))
                .await?
                .into_parts();
            let body = Limited::new(body, LONGEST_MESSAGE).collect().await?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::join!(answer, connection).0
    };
    unpacked(exchange.await.map_err(failure)?)
}

fn unpacked(mut response: Response<Bytes>) -> Result<Response<Bytes>, Failure> {
    let encoding = response.headers().get(CONTENT_ENCODING);
    if encoding.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"gzip"))
        && !response.body().is_empty()
    {
        *response.body_mut() = gzip::decode(response.body())?.into();
        response.headers_mut().remove(CONTENT_ENCODING);
    }
    Ok(response)
}

fn failure(error: Box<dyn Error + Send + Sync>) -> Failure {
    let Some(error) = error.downcast_ref::<hyper::Error>() else {
        return TOO_LONG;
    };
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(error) => error.into(),
        None if error.is_incomplete_message() || error.is_canceled() => {
            Failure::Theirs(Disconnect::Fin)
        }
        None => Failure::protocol(format!("HTTP: {error}")),
    }
}
