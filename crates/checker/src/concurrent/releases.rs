//! What threads know of each other's past through fences, flags and partial barriers.
//!
//! Knowledge is a node of a graph that only grows, so passing it on costs one node. The graph is searched only when two
//! plain accesses have no simpler order.

use super::stamp::Stamp;
use crate::WARP;
use std::collections::{BinaryHeap, HashMap};

/// A node. Zero knows nothing.
pub type Knowledge = u32;

/// The accesses that lie behind some lanes of a warp.
#[derive(Clone, Copy, Default)]
pub struct Past {
    pub block: u64,
    pub warp: usize,
    pub lanes: u32,
    pub block_synced: u64,
    pub warp_synced: u64,
    pub warp_met: u64,
    pub time: u64,
}

impl Past {
    fn holds(&self, earlier: Stamp, is_read: bool) -> bool {
        let in_warp = match self.lanes >> (earlier.thread() % WARP) & 1 {
            1 => self.time,
            _ if is_read => self.warp_met,
            _ => self.warp_synced,
        };
        earlier.time() < if earlier.warp() == self.warp { in_warp.max(self.block_synced) } else { self.block_synced }
    }
}

struct Node {
    /// With no lanes in a mere union. Later nodes have later times.
    past: Past,
    parents: [Knowledge; 2],
}

/// Whom a strong write tells, and of what.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Channel {
    Grid,
    Block(u64),
    /// The grid, of loads alone. They have their values with no fence.
    Loads,
}

#[derive(Default)]
pub struct Releases {
    nodes: Vec<Node>,
    /// What was released at each word.
    channels: HashMap<(u64, Channel), Knowledge>,
    search: Search,
}

/// A walk from the newest node back, kept for the next question to the same root.
#[derive(Default)]
struct Search {
    root: Knowledge,
    pending: BinaryHeap<Knowledge>,
    last: Knowledge,
    found: HashMap<u64, Vec<Past>>,
}

impl Releases {
    pub fn add(&mut self, past: Past, parents: [Knowledge; 2]) -> Knowledge {
        self.nodes.push(Node { past, parents });
        self.nodes.len() as Knowledge
    }

    pub fn join(&mut self, a: Knowledge, b: Knowledge) -> Knowledge {
        let (older, newer) = (a.min(b), a.max(b));
        if older == 0 || older == newer || self.nodes[newer as usize - 1].parents.contains(&older) {
            return newer;
        }
        let time = self.nodes.last().map_or(0, |node| node.past.time);
        self.add(Past { time, ..Past::default() }, [a, b])
    }

    pub fn release(&mut self, address: u64, channel: Channel, knowledge: Knowledge) {
        if knowledge != 0 {
            let joined = self.join(self.released(address, channel), knowledge);
            self.channels.insert((address / 4, channel), joined);
        }
    }

    pub fn released(&self, address: u64, channel: Channel) -> Knowledge {
        if self.channels.is_empty() { 0 } else { self.channels.get(&(address / 4, channel)).copied().unwrap_or(0) }
    }

    pub fn knows(&mut self, root: Knowledge, block: u64, earlier: Stamp, is_read: bool) -> bool {
        let search = &mut self.search;
        if search.root != root {
            search.pending.clear();
            search.pending.push(root);
            search.found.clear();
            (search.root, search.last) = (root, 0);
        }
        if search.found.get(&block).is_some_and(|found| found.iter().any(|past| past.holds(earlier, is_read))) {
            return true;
        }
        while let Some(&next) = search.pending.peek().filter(|&&next| next != 0) {
            let Node { past, parents } = &self.nodes[next as usize - 1];
            if past.time <= earlier.time() {
                break;
            }
            search.pending.pop();
            if std::mem::replace(&mut search.last, next) == next {
                continue;
            }
            search.pending.extend(parents.iter().filter(|&&parent| parent != 0));
            if past.lanes != 0 {
                search.found.entry(past.block).or_default().push(*past);
                if past.block == block && past.holds(earlier, is_read) {
                    return true;
                }
            }
        }
        false
    }
}
