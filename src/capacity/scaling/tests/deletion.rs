//! The order in which Agones deletes servers. A run's spare servers are all alike, but those of
//! the cases and the recordings are not.

use std::cmp::Ordering;

use serde::Deserialize;

use crate::manifest::agones::{Store, Stores};

/// What a Fleet's spec says of the order.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Preferences {
    scheduling: Scheduling,
    priorities: Vec<Priority>,
}

#[derive(Default, Deserialize)]
enum Scheduling {
    #[default]
    Packed,
    Distributed,
}

#[derive(Deserialize)]
struct Priority {
    #[serde(rename = "type")]
    store: Store,
    key: String,
    #[serde(default)]
    order: Order,
}

#[derive(Default, Deserialize)]
enum Order {
    #[default]
    Ascending,
    Descending,
}

/// A game server that is neither Allocated nor Reserved.
pub struct Server {
    pub name: String,
    /// How many Ready and Allocated servers its node has, and that node's name.
    pub node: Option<(u32, String)>,
    pub ready: bool,
    pub stores: Stores,
}

/// What `servers`, given oldest first, hold, in the order in which a Fleet deletes them.
pub fn deletion_order(mut servers: Vec<Server>, fleet: &Preferences) -> Vec<Stores> {
    let by_priorities = |a: &Server, b: &Server| {
        let orders = fleet.priorities.iter().map(|priority| {
            let free = |server: &Server| {
                let fill = server.stores.get(priority.store, &priority.key)?;
                Some(fill.capacity - fill.count)
            };
            match priority.order {
                Order::Ascending => free(a).cmp(&free(b)),
                Order::Descending => free(b).cmp(&free(a)),
            }
        });
        orders.fold(Ordering::Equal, Ordering::then)
    };
    servers.sort_by(|a, b| match fleet.scheduling {
        Scheduling::Packed => ((&a.node, a.ready).cmp(&(&b.node, b.ready)))
            .then_with(|| by_priorities(a, b))
            .then_with(|| a.name.cmp(&b.name)),
        Scheduling::Distributed => by_priorities(a, b),
    });
    servers.into_iter().map(|server| server.stores).collect()
}
