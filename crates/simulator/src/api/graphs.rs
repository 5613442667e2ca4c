//! Graphs: captured or built node by node, and launched with only their own edges to order them.

use super::launches::Request;
use super::streams::{LEGACY, Tails};
use super::work::{Rows, Work};
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};
use exl3_checker::concurrent::Clock;
use std::collections::{HashMap, HashSet};

const INVALIDATED: Failure = Failure::Code(901);
/// The capture mode that forbids nothing.
const RELAXED: u32 = 2;
/// A node's handle is its graph's, with its index from 1 above these bits.
const NODE_SHIFT: u32 = 40;

#[derive(Clone)]
pub struct Node {
    /// The call that made it.
    name: String,
    work: Work,
    after: Vec<usize>,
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
        nodes.push(Node { name, work, after });
        Ok(())
    }

    fn nodes(&mut self, graph: u64) -> Result<&mut Vec<Node>> {
        self.graphs.get_mut(&graph).ok_or(INVALID_VALUE)
    }

    /// A node of `graph`, or of the graph that it was made from.
    fn node(&mut self, graph: u64, handle: u64) -> Result<&mut Node> {
        self.nodes(graph)?.get_mut(index_of(handle)).ok_or(INVALID_VALUE)
    }
}

fn index_of(node: u64) -> usize {
    ((node >> NODE_SHIFT) as usize).wrapping_sub(1)
}

fn graph_of(node: u64) -> u64 {
    node % (1 << NODE_SHIFT)
}

fn node_handle(graph: u64, index: usize) -> u64 {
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
            "StreamGetCaptureInfo" => {
                let graph =
                    self.stream(a).map(|stream| self.streams.get(stream).capture.as_ref().map(|tails| tails.graph))?;
                if graph.is_some() && words[4] != 0 {
                    return unsupported("a question for the nodes that a capture's next one follows");
                }
                graph
                    .into_iter()
                    .for_each(|graph| [c, words[3]].into_iter().for_each(|to| self.program.write(to, graph)));
                self.graph_call("cudaStreamIsCapturing", words)
            }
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
                    *old = new;
                }
                self.program.write(c, [if fits { 0u64 } else { 2 }, 0, 0]);
                if fits { Ok(()) } else { Err(Failure::Code(910)) }
            }
            "GraphGetNodes" => {
                let count = self.graphs.nodes(a)?.len();
                let count = if b == 0 { count } else { count.min(self.program.read(c)) };
                (0..count)
                    .filter(|_| b != 0)
                    .for_each(|index| self.program.write(b + 8 * index as u64, node_handle(a, index)));
                self.give(c, count)
            }
            "GraphNodeGetType" => {
                let kind = match self.graphs.node(graph_of(a), a)?.work {
                    Work::Kernel(_) | Work::Gemm(_) => 0,
                    Work::Copy { .. } => 1,
                    Work::Fill { .. } => 2,
                    Work::Callback(_) => 3,
                    Work::Graph(..) => 4,
                    Work::Record(_) => 7,
                    Work::Free(_) | Work::Nothing => 5,
                };
                self.give(b, kind)
            }
            _ => self.node_call(name, words),
        }
    }

    fn node_call(&mut self, name: &str, [a, b, c, d, e, f, g, h, ..]: [u64; 24]) -> Result {
        let work = match name {
            "cudaGraphKernelNodeSetParams" => {
                return self.kernel_node(b).and_then(|work| self.replace_work(graph_of(a), a, work));
            }
            "cudaGraphExecKernelNodeSetParams" => {
                return self.kernel_node(c).and_then(|work| self.replace_work(a, b, work));
            }
            "cudaGraphExecMemcpyNodeSetParams1D" => {
                return self.linear_copy(c, d, e, f).and_then(|work| self.replace_work(a, b, work));
            }
            "cudaGraphAddDependencies" => {
                let has_edge_data = self.call.version >= 13 || self.call.name.ends_with("_v2");
                if has_edge_data && d != 0 {
                    return unsupported("a graph's edges with data of their own");
                }
                let [from, to] =
                    [b, c].map(|list| self.program.read_words(list, if has_edge_data { e } else { d } as usize));
                return from.into_iter().zip(to).try_for_each(|(from, to)| {
                    self.graphs.node(a, from)?;
                    self.graphs.node(a, to).map(|node| node.after.push(index_of(from)))
                });
            }
            "cudaGraphAddKernelNode" => self.kernel_node(e)?,
            "cudaGraphAddMemcpyNode" => self.solid_copy(e)?,
            "cudaGraphAddMemcpyNode1D" => self.linear_copy(e, f, g, h)?,
            "cudaGraphAddMemsetNode" => {
                let [start, pitch, value, width, height]: [u64; 5] = self.program.read(e);
                let element = Some(value >> 32).filter(|bytes| matches!(bytes, 1 | 2 | 4)).ok_or(INVALID_VALUE)?;
                self.fill(Rows::flat(start, pitch, width.saturating_mul(element), height), value, element as usize)?
            }
            "cudaGraphAddHostNode" => {
                let [function, argument]: [u64; 2] = self.program.read(e);
                Work::Callback([function, argument, 0, 0])
            }
            "cudaGraphAddChildGraphNode" => self.child_graph(e)?,
            "cudaGraphAddEventRecordNode" => Work::Record(e),
            "cudaGraphAddEmptyNode" => Work::Nothing,
            _ => return Err(Failure::Unknown),
        };
        let (after, nodes) =
            (Vec::from_iter(self.program.read_words(c, d as usize).into_iter().map(index_of)), self.graphs.nodes(b)?);
        let index = nodes.len();
        if after.iter().any(|&earlier| earlier >= index) {
            return Err(INVALID_VALUE);
        }
        nodes.push(Node { name: name.into(), work, after });
        self.give(a, node_handle(b, index))
    }

    fn replace_work(&mut self, graph: u64, node: u64, work: Work) -> Result {
        self.graphs.node(graph, node).map(|node| node.work = work)
    }

    fn kernel_node(&mut self, parameters: u64) -> Result<Work> {
        let [kernel, x, y, z, shared, arguments, extra]: [u64; 7] = self.program.read(parameters);
        let (sizes, dynamic_shared) = (bytemuck::cast([x, y, z]), u64::from(shared as u32));
        self.prepare(Request { kernel, sizes, dynamic_shared, arguments, extra, cooperative: false }).map(Work::Kernel)
    }

    fn child_graph(&mut self, graph: u64) -> Result<Work> {
        Ok(Work::Graph(self.new_handle(), self.graphs.nodes(graph)?.as_slice().into()))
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
