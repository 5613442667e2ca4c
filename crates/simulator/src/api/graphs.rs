//! Graphs: captured or built node by node, and launched with only their own edges to order them.

use super::streams::{LEGACY, Tails};
use super::work::Work;
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use exl3_checker::concurrent::Clock;
use std::collections::{HashMap, HashSet};

const INVALIDATED: Failure = Failure::Code(901);
/// The capture mode that forbids nothing.
const RELAXED: u32 = 2;
/// The flag that sets a capture's dependencies, and does not add to them.
const REPLACE_TAILS: u32 = 1;
/// A node's handle is its graph's, with its index from 1 above these bits.
const NODE_SHIFT: u32 = 40;

#[derive(Clone)]
pub struct Node {
    /// The call that made it.
    pub name: String,
    pub work: Work,
    pub after: Vec<usize>,
    pub enabled: bool,
}

struct Capture {
    origin: u64,
    /// The thread that may not allocate or synchronise meanwhile.
    strict_for: Option<u64>,
    invalid: bool,
}

#[derive(Default)]
pub struct Graphs {
    /// Executable graphs too.
    graphs: HashMap<u64, Vec<Node>>,
    captures: HashMap<u64, Capture>,
    /// An executable graph's launches follow each other.
    launched: HashMap<u64, Clock>,
    modes: HashMap<u64, u32>,
    /// What was allocated in a capture.
    pub memory: HashSet<u64>,
}

impl Graphs {
    pub fn is_capturing(&self, graph: u64) -> bool {
        self.captures.contains_key(&graph)
    }

    pub fn invalidate(&mut self, graph: u64, code: u32) -> Failure {
        self.captures.entry(graph).and_modify(|capture| capture.invalid = true);
        Failure::Code(code)
    }

    pub fn capture(&mut self, tails: &mut Tails, name: String, work: Work) -> Result {
        if self.captures.get(&tails.graph).is_none_or(|capture| capture.invalid) {
            return Err(INVALIDATED);
        }
        let nodes = self.nodes(tails.graph)?;
        let after = std::mem::replace(&mut tails.nodes, vec![nodes.len()]);
        nodes.push(Node { name, work, after, enabled: true });
        Ok(())
    }

    pub fn nodes(&mut self, graph: u64) -> Result<&mut Vec<Node>> {
        self.graphs.get_mut(&graph).ok_or(INVALID_VALUE)
    }

    /// A node of `graph`, or of the graph that it was made from.
    pub fn node(&mut self, graph: u64, handle: u64) -> Result<&mut Node> {
        self.nodes(graph)?.get_mut(index_of(handle)).ok_or(INVALID_VALUE)
    }
}

pub fn index_of(node: u64) -> usize {
    ((node >> NODE_SHIFT) as usize).wrapping_sub(1)
}

pub fn graph_of(node: u64) -> u64 {
    node % (1 << NODE_SHIFT)
}

pub fn node_handle(graph: u64, index: usize) -> u64 {
    (index as u64 + 1) << NODE_SHIFT | graph
}

impl Server {
    pub(super) fn graph_call(&mut self, name: &str, words @ [a, b, c, ..]: [u64; 24]) -> Result {
        match name.strip_prefix("cuda").or(name.strip_prefix("cu")).unwrap_or(name) {
            "StreamBeginCapture" => {
                let (origin, graph) = (self.stream(a)?, self.new_handle());
                if origin == LEGACY || self.streams.get(origin).capture.is_some() {
                    return Err(Failure::Code(if origin == LEGACY { 900 } else { 401 }));
                }
                let strict_for = (b as u32 != RELAXED).then_some(self.call.thread);
                self.graphs.graphs.insert(graph, Vec::new());
                self.graphs.captures.insert(graph, Capture { origin, strict_for, invalid: false });
                self.streams.get(origin).capture = Some(Tails { graph, nodes: Vec::new() });
                Ok(())
            }
            "StreamEndCapture" => {
                let graph = self.end_capture(a);
                self.program.write(b, *graph.as_ref().unwrap_or(&0));
                graph.map(drop)
            }
            "StreamIsCapturing" => {
                let stream = self.stream(a)?;
                let capture =
                    self.streams.get(stream).capture.as_ref().and_then(|tails| self.graphs.captures.get(&tails.graph));
                self.give(b, capture.map_or(0, |capture| 1 + u32::from(capture.invalid)))
            }
            "StreamGetCaptureInfo" => self.capture_info(words),
            "StreamUpdateCaptureDependencies" => self.update_tails(words),
            "ThreadExchangeStreamCaptureMode" => {
                let before = self.graphs.modes.insert(self.call.thread, self.program.read(a));
                self.give(a, before.unwrap_or(0))
            }
            "GraphCreate" => self.new_graph(a, Vec::new()),
            "GraphClone" | "GraphInstantiate" | "GraphInstantiateWithFlags" => {
                let nodes = self.graphs.nodes(b)?.clone();
                in_order(&nodes)?;
                self.new_graph(a, nodes)
            }
            "GraphInstantiateWithParams" => {
                // After its flags and its stream: the node at fault, and the result.
                self.program.write(c + 16, [0u32; 3]);
                self.graph_call("cudaGraphInstantiate", words)
            }
            "GraphDestroy" | "GraphExecDestroy" => {
                self.graphs.launched.remove(&a);
                self.graphs.graphs.remove(&a).map(drop).ok_or(INVALID_VALUE)
            }
            "GraphUpload" => Ok(()),
            "GraphLaunch" => self.launch_graph(a, b),
            "GraphExecUpdate" => {
                let (new, old) = (self.graphs.nodes(b)?.clone(), self.graphs.nodes(a)?);
                let shape = |node: &Node| (std::mem::discriminant(&node.work), node.after.clone());
                let fits = new.iter().map(shape).eq(old.iter().map(shape));
                if fits {
                    old.iter_mut().zip(new).for_each(|(old, new)| old.work = new.work);
                }
                self.program.write(c, [if fits { 0u64 } else { 2 }, 0, 0]);
                if fits { Ok(()) } else { Err(Failure::Code(910)) }
            }
            name => self.node_call(name.strip_prefix("Graph").ok_or(Failure::Unknown)?, words),
        }
    }

    fn capture_info(&mut self, words @ [handle, _, id, graph, nodes, fifth, sixth, ..]: [u64; 24]) -> Result {
        let stream = self.stream(handle)?;
        if let Some(tails) = self.streams.get(stream).capture.clone() {
            let [edge_data, count] = if self.has_edge_data("_v3") { [fifth, sixth] } else { [0, fifth] };
            let handles = Vec::from_iter(tails.nodes.iter().map(|&index| node_handle(tails.graph, index)));
            for (result, list) in [(nodes, &handles), (edge_data, &vec![0; handles.len()])] {
                let list = if result == 0 { 0 } else { self.lasting_bytes(bytemuck::cast_slice(list)) };
                self.program.write(result, list);
            }
            [id, graph].into_iter().for_each(|result| self.program.write(result, tails.graph));
            self.program.write(count, handles.len());
        }
        self.graph_call("cudaStreamIsCapturing", words)
    }

    fn update_tails(&mut self, [handle, nodes, third, fourth, fifth, ..]: [u64; 24]) -> Result {
        let [count, flags] = self.after_edge_data("_v2", third, [[third, fourth], [fourth, fifth]])?;
        let (stream, nodes) = (self.stream(handle)?, self.program.read_words(nodes, count as usize));
        let tails = self.streams.get(stream).capture.as_mut().ok_or(Failure::Code(401))?;
        nodes.iter().try_for_each(|&node| self.graphs.node(tails.graph, node).map(drop))?;
        if flags as u32 == REPLACE_TAILS {
            tails.nodes.clear();
        }
        tails.nodes.extend(nodes.into_iter().map(index_of));
        Ok(())
    }

    fn new_graph(&mut self, result: u64, nodes: Vec<Node>) -> Result {
        let handle = self.new_handle();
        self.graphs.graphs.insert(handle, nodes);
        self.give(result, handle)
    }

    /// For calls that a capture forbids.
    pub(super) fn outside_capture(&mut self) -> Result {
        let thread = Some(self.call.thread).filter(|thread| self.graphs.modes.get(thread) != Some(&RELAXED));
        match self.graphs.captures.iter().find(|(_, capture)| thread.is_some() && capture.strict_for == thread) {
            Some((&graph, _)) => Err(self.graphs.invalidate(graph, 900)),
            None => Ok(()),
        }
    }

    fn end_capture(&mut self, handle: u64) -> Result<u64> {
        let stream = self.stream(handle)?;
        let Tails { graph, nodes: tails } = self.streams.get(stream).capture.clone().ok_or(Failure::Code(401))?;
        if self.graphs.captures[&graph].origin != stream {
            return Err(Failure::Code(903));
        }
        self.streams.all.values_mut().for_each(|stream| drop(stream.capture.take_if(|tails| tails.graph == graph)));
        let invalid = self.graphs.captures.remove(&graph).is_some_and(|capture| capture.invalid);
        let nodes = self.graphs.nodes(graph)?;
        let followed = HashSet::<&usize>::from_iter(nodes.iter().flat_map(|node| &node.after).chain(&tails));
        match (invalid, followed.len() == nodes.len()) {
            (true, _) => Err(INVALIDATED),
            (false, joined) => {
                if joined {
                    Ok(graph)
                } else {
                    Err(Failure::Code(904))
                }
            }
        }
    }

    fn launch_graph(&mut self, graph: u64, handle: u64) -> Result {
        let (stream, nodes) = (self.stream(handle)?, self.graphs.nodes(graph)?.clone());
        if self.streams.get(stream).capture.is_some() {
            return unsupported("a graph launched into a capture");
        }
        let mut start = self.next_on(stream)?;
        start.join(self.graphs.launched.entry(graph).or_default());
        self.streams.triggered.remove(&stream);
        let end = self.perform_nodes(graph, &nodes, &start)?;
        self.graphs.launched.insert(graph, end.clone());
        self.streams.get(stream).clock = end;
        Ok(())
    }

    /// Each chain of nodes is a stream to the checks. A node carries on the chain of the first that it alone follows.
    fn perform_nodes(&mut self, graph: u64, nodes: &[Node], start: &Clock) -> Result<Clock> {
        let (mut end, mut done) = (start.clone(), vec![(Clock::default(), None); nodes.len()]);
        for index in in_order(nodes)? {
            let (node, mut clock) = (&nodes[index], start.clone());
            node.after.iter().for_each(|&earlier| clock.join(&done[earlier].0));
            let carried = node.after.iter().find_map(|&earlier| done[earlier].1.take());
            let chain = carried.unwrap_or(node_handle(graph, index));
            if carried.is_none() || node.after.len() > 1 || matches!(node.work, Work::Graph(..)) {
                self.streams.triggered.remove(&chain);
            }
            match &node.work {
                _ if !node.enabled => {}
                Work::Graph(child, nodes) => clock = self.perform_nodes(*child, nodes, &clock)?,
                work => self.perform(work, &node.name, chain, &mut clock, false)?,
            }
            end.join(&clock);
            done[index] = (clock, Some(chain));
        }
        Ok(end)
    }
}

/// Each node's index, after those that it follows. A cycle is an error.
fn in_order(nodes: &[Node]) -> Result<Vec<usize>> {
    let (mut order, mut placed) = (Vec::new(), vec![false; nodes.len()]);
    while order.len() < nodes.len() {
        let before = order.len();
        for (index, node) in nodes.iter().enumerate() {
            if !placed[index] && node.after.iter().all(|&earlier| placed[earlier]) {
                placed[index] = true;
                order.push(index);
            }
        }
        if order.len() == before {
            return Err(INVALID_VALUE);
        }
    }
    Ok(order)
}
