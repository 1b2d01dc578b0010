//! A player's open connections, and the one dial or request that it may have under way.

use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use http::header::SEC_WEBSOCKET_EXTENSIONS;
use http::{HeaderMap, Request, Response};

use super::dial_limit::Permit;
use super::shard::Shard;
use crate::bot::SocketId;
use crate::history::{Event, PlayerId, Time};
use crate::net::{Connection, Dial, Failure, RequestOptions, within};

pub struct Open {
    pub id: SocketId,
    pub dialled: Time,
    pub connection: Connection,
}

/// How a dial or a request ended.
pub enum Dialled {
    Opened(Open, HeaderMap),
    NotOpened(SocketId, Failure),
    Response(Result<Response<Bytes>, Failure>),
}

pub struct Connections {
    /// Players are spread over a name's addresses a match's worth at a time, so that rooms fill.
    group: u64,
    pub open: Vec<Open>,
    /// Boxed, being far larger than a player in a match.
    pending: Option<LocalBoxFuture<'static, Dialled>>,
    /// Whether that is a request.
    is_request: bool,
    /// For the first dial of an attempt.
    pub permit: Option<Permit>,
}

impl Connections {
    pub fn new(player: PlayerId, seats: u32) -> Self {
        Self {
            group: player.0 / u64::from(seats),
            open: Vec::new(),
            pending: None,
            is_request: false,
            permit: None,
        }
    }

    pub fn connect(&mut self, shard: &Rc<Shard>, id: SocketId, mut dial: Dial) {
        let (shard, permit) = (shard.clone(), self.permit.take());
        let group = self.group;
        self.is_request = false;
        self.pending = Some(Box::pin(async move {
            let dialled = shard.clock.now();
            let is_asking = shard.rules.probe && dial.deflate.is_none();
            dial.deflate = dial.deflate.or(Some(is_asking));
            let connecting = within(
                shard.rules.silence,
                "connecting",
                shard.dialler.connect(dial, group),
            );
            match shard.dial(permit, connecting).await {
                Ok((connection, mut headers)) => {
                    if is_asking && headers.remove(SEC_WEBSOCKET_EXTENSIONS).is_some() {
                        shard.meter().record(Event::WouldCompress);
                    }
                    let open = Open {
                        id,
                        dialled,
                        connection,
                    };
                    Dialled::Opened(open, headers)
                }
                Err(failure) => Dialled::NotOpened(id, failure),
            }
        }));
    }

    /// The answer may take as long as `limit`, unless the request has a timeout of its own.
    pub fn request(&mut self, shard: &Rc<Shard>, request: Request<Bytes>, limit: Duration) {
        let (shard, permit) = (shard.clone(), self.permit.take());
        let group = self.group;
        let options = request.extensions().get::<RequestOptions>();
        let limit = options.and_then(|options| options.timeout).unwrap_or(limit);
        self.is_request = true;
        self.pending = Some(Box::pin(async move {
            let asking = shard.dialler.request(request, group, shard.rules.silence);
            let asking = within(limit, "waiting for an HTTP response", asking);
            Dialled::Response(shard.dial(permit, asking).await)
        }));
    }

    /// Whether the player waits on a socket. One that waits for an HTTP response does not.
    pub fn is_listening(&self) -> bool {
        match self.pending {
            Some(_) => !self.is_request,
            None => !self.open.is_empty(),
        }
    }

    pub fn is_dialling(&self) -> bool {
        self.pending.is_some()
    }

    pub fn poll_dial(&mut self, cx: &mut Context<'_>) -> Option<Dialled> {
        let Poll::Ready(dialled) = self.pending.as_mut()?.poll_unpin(cx) else {
            return None;
        };
        self.pending = None;
        Some(dialled)
    }

    pub fn get(&mut self, id: SocketId) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.id == id)
    }

    pub fn close(&mut self, shard: &Shard, id: SocketId) {
        for open in self.open.extract_if(.., |open| open.id == id) {
            shard.close(open.connection);
        }
    }

    pub fn close_all(&mut self, shard: &Shard) {
        self.pending = None;
        for open in std::mem::take(&mut self.open) {
            shard.close(open.connection);
        }
    }
}
