//! A graph's nodes and edges, as a program adds them, asks about them and changes them.

use super::graphs::{Node, graph_of, index_of, node_handle};
use super::launches::Request;
use super::work::{Rows, Work};
use super::{Failure, INVALID_VALUE, Result, Server, unsupported};

/// By `cudaGraphNodeType`, as the names of calls have them.
const KINDS: [&str; 8] = ["Kernel", "Memcpy", "Memset", "Host", "ChildGraph", "Empty", "EventWait", "EventRecord"];
/// Where `cudaGraphNodeParams` has the part for its kind, and where the part for a copy has the copy.
const OWN_PART: u64 = 16;
/// A kernel node's window of persisting cache, and its priority.
const HINTS: [u32; 2] = [1, 8];

fn kind_of(work: &Work) -> &'static str {
    match work {
        Work::Kernel(_) | Work::Gemm(_) => "Kernel",
        Work::Copy { .. } => "Memcpy",
        Work::Fill { .. } => "Memset",
        Work::Callback(_) => "Host",
        Work::Graph(..) => "ChildGraph",
        Work::Free(_) | Work::Nothing => "Empty",
        Work::Wait(_) => "EventWait",
        Work::Record(_) => "EventRecord",
    }
}

impl Server {
    /// `name` is what follows `cudaGraph` or `cuGraph`.
    pub(super) fn node_call(&mut self, name: &str, [a, b, c, d, e, f, g, h, ..]: [u64; 24]) -> Result {
        match (name, name.split_once("Node")) {
            ("AddDependencies", _) => {
                let [from, to, count] = [b, c, self.after_edge_data("_v2", d, [d, e])?];
                let [from, to] = [from, to].map(|list| self.program.read_words(list, count as usize));
                from.into_iter().zip(to).try_for_each(|(from, to)| {
                    self.graphs.node(a, from)?;
                    self.graphs.node(a, to).map(|node| node.after.push(index_of(from)))
                })
            }
            ("AddNode", _) => {
                let [count, parameters] = self.after_edge_data("_v2", d, [[d, e], [e, f]])?;
                let (number, part) = (self.program.read::<u32>(parameters), parameters + OWN_PART);
                let work = match KINDS.get(number as usize) {
                    Some(&"Memcpy") => self.solid_copy(part + OWN_PART)?,
                    Some(kind @ &("ChildGraph" | "EventWait" | "EventRecord")) => {
                        let handle = self.program.read(part);
                        self.described(kind, [handle, 0, 0, 0])?
                    }
                    Some(kind) => self.described(kind, [part, 0, 0, 0])?,
                    None => return unsupported(format!("a graph node of type {number}")),
                };
                self.add_node([a, b, c, count], work)
            }
            ("NodeSetEnabled", _) => self.graphs.node(a, b).map(|node| node.enabled = c as u32 != 0),
            ("NodeGetEnabled", _) => {
                self.graphs.node(a, b).map(|node| node.enabled).and_then(|on| self.give(c, u32::from(on)))
            }
            ("KernelNodeSetAttribute", _) if HINTS.contains(&(b as u32)) => Ok(()),
            (_, Some((kind, form @ ("" | "1D")))) if kind.starts_with("Add") => {
                let work = self.described(&format!("{}{form}", &kind["Add".len()..]), [e, f, g, h])?;
                self.add_node([a, b, c, d], work)
            }
            (_, Some((kind, verb @ ("SetParams" | "SetParams1D" | "SetEvent")))) => {
                let ((graph, node), description) =
                    if kind.starts_with("Exec") { ((a, b), [c, d, e, f]) } else { ((graph_of(a), a), [b, c, d, e]) };
                let form = if verb.ends_with("1D") { "1D" } else { "" };
                let work = self.described(&format!("{}{form}", kind.trim_start_matches("Exec")), description)?;
                let node = self.graphs.node(graph, node)?;
                (kind_of(&node.work) == kind_of(&work)).then(|| node.work = work).ok_or(INVALID_VALUE)
            }
            (_, Some((kind, "GetParams" | "GetEvent"))) => {
                let work = self.graphs.node(graph_of(a), a)?.work.clone();
                if kind_of(&work) == kind { self.describe(work, b) } else { Err(INVALID_VALUE) }
            }
            _ => self.shape_call(name, self.call.arguments),
        }
    }

    fn shape_call(&mut self, name: &str, [a, b, c, d, e, ..]: [u64; 24]) -> Result {
        if !matches!(
            name,
            "NodeGetType" | "GetNodes" | "GetRootNodes" | "GetEdges" | "NodeGetDependencies" | "NodeGetDependentNodes"
        ) {
            return Err(Failure::Unknown);
        }
        let (graph, own) = (graph_of(a), index_of(a));
        let nodes = self.graphs.nodes(graph)?;
        let mut edges = Vec::from_iter(
            nodes.iter().enumerate().flat_map(|(to, node)| node.after.iter().map(move |&from| (from, to))),
        );
        edges.sort_unstable();
        edges.dedup();
        let ends = |keep: &dyn Fn(usize, usize) -> Option<usize>| {
            Vec::from_iter(edges.iter().filter_map(|&(from, to)| keep(from, to)))
        };
        let (lists, rest) = match name {
            "NodeGetType" => {
                let kind = kind_of(&nodes.get(own).ok_or(INVALID_VALUE)?.work);
                return self.give(b, KINDS.iter().take_while(|&&other| other != kind).count() as u32);
            }
            "GetNodes" => (vec![(b, Vec::from_iter(0..nodes.len()))], None),
            "GetRootNodes" => (vec![(b, (0..nodes.len()).filter(|&at| nodes[at].after.is_empty()).collect())], None),
            "GetEdges" => (vec![(b, ends(&|from, _| Some(from))), (c, ends(&|_, to| Some(to)))], Some([d, e])),
            "NodeGetDependencies" => (vec![(b, ends(&|from, to| (to == own).then_some(from)))], Some([c, d])),
            _ => (vec![(b, ends(&|from, to| (from == own).then_some(to)))], Some([c, d])),
        };
        let [edge_data, counter] = match rest {
            Some(both) if self.has_edge_data("_v2") => both,
            rest => [0, rest.map_or(c, |[counter, _]| counter)],
        };
        let count = lists[0].1.len().min(if b == 0 { usize::MAX } else { self.program.read(counter) });
        for (list, indices) in lists.into_iter().filter(|(list, _)| *list != 0) {
            let handles = Vec::from_iter(indices[..count].iter().map(|&index| node_handle(graph, index)));
            self.program.write_bytes(list, bytemuck::cast_slice(&handles));
        }
        if edge_data != 0 {
            self.program.write_bytes(edge_data, &vec![0; 8 * count]);
        }
        self.give(counter, count)
    }

    /// CUDA 13 gave calls about edges one more argument, which CUDA 12 has in the call with this suffix.
    pub(super) fn has_edge_data(&self, suffix: &str) -> bool {
        self.call.version >= 13 || self.call.name.contains(suffix)
    }

    /// The arguments that follow, as a call without edge data has them or as one with it does.
    pub(super) fn after_edge_data<T>(&mut self, suffix: &str, edge_data: u64, [without, with]: [T; 2]) -> Result<T> {
        match (self.has_edge_data(suffix), edge_data) {
            (false, _) => Ok(without),
            (true, 0) => Ok(with),
            (true, _) => unsupported("a graph's edges with data of their own"),
        }
    }

    fn add_node(&mut self, [result, graph, after, count]: [u64; 4], work: Work) -> Result {
        let after = Vec::from_iter(self.program.read_words(after, count as usize).into_iter().map(index_of));
        let nodes = self.graphs.nodes(graph)?;
        let index = nodes.len();
        if after.iter().any(|&earlier| earlier >= index) {
            return Err(INVALID_VALUE);
        }
        nodes.push(Node { name: self.call.name.clone(), work, after, enabled: true });
        self.give(result, node_handle(graph, index))
    }

    /// The work that a call's arguments describe. The driver's structs are the runtime's, but for copies.
    fn described(&mut self, kind: &str, [first, second, third, fourth]: [u64; 4]) -> Result<Work> {
        Ok(match kind {
            "Kernel" => {
                let [kernel, x, y, z, shared, arguments, extra]: [u64; 7] = self.program.read(first);
                let (sizes, dynamic_shared) = (bytemuck::cast([x, y, z]), u64::from(shared as u32));
                // The driver's struct may name the kernel in a later field instead.
                let kernel = if kernel == 0 && self.call.is_drivers() { self.program.read(first + 56) } else { kernel };
                let request = Request { kernel, sizes, dynamic_shared, arguments, extra, cooperative: false };
                Work::Kernel(self.prepare(request)?)
            }
            "Memcpy" if !self.call.is_drivers() => self.solid_copy(first)?,
            "Memcpy1D" => self.linear_copy(first, second, third, fourth)?,
            "Memset" => {
                let [start, pitch, value, width, height]: [u64; 5] = self.program.read(first);
                let element = Some(value >> 32).filter(|bytes| matches!(bytes, 1 | 2 | 4)).ok_or(INVALID_VALUE)?;
                self.fill(Rows::flat(start, pitch, width.saturating_mul(element), height), value, element as usize)?
            }
            "Host" => {
                let [function, argument]: [u64; 2] = self.program.read(first);
                Work::Callback([function, argument, 0, 0])
            }
            "ChildGraph" => Work::Graph(self.new_handle(), self.graphs.nodes(first)?.as_slice().into()),
            "EventWait" => Work::Wait(first),
            "EventRecord" => Work::Record(first),
            "Empty" => Work::Nothing,
            _ => return Err(Failure::Unknown),
        })
    }

    /// Gives the struct that would describe the work.
    fn describe(&mut self, work: Work, result: u64) -> Result {
        match work {
            Work::Kernel(launch) => {
                let values = self.lasting_bytes(&launch.params);
                let pointers = Vec::from_iter(launch.program.params.iter().map(|param| values + param.start as u64));
                let arguments = self.lasting_bytes(bytemuck::cast_slice(&pointers));
                let [x, y, z]: [u64; 3] = bytemuck::cast([launch.grid, launch.block]);
                self.give(result, [launch.kernel, x, y, z, launch.dynamic_shared.into(), arguments, 0])
            }
            // As for any kernel that the program has not registered.
            Work::Gemm(_) => Err(Failure::Code(98)),
            Work::Copy { to, from } if !self.call.is_drivers() => {
                let side = |rows: Rows| {
                    let height = rows.layer.checked_div(rows.pitch).unwrap_or(0).max(rows.height);
                    [0, 0, 0, 0, rows.start, rows.pitch, rows.width, height]
                };
                let on_device = |rows: Rows| {
                    self.device.memory.near(rows.start).is_some_and(|near| near.kind != crate::memory::Kind::Pinned)
                };
                let direction = 2 * u64::from(on_device(from)) + u64::from(on_device(to));
                let words = [&side(from)[..], &side(to), &[to.width, to.height, to.depth, direction]].concat();
                self.program.write_bytes(result, bytemuck::cast_slice(&words));
                Ok(())
            }
            Work::Fill { to, pattern } => {
                let value = pattern.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
                let element = pattern.len() as u64;
                self.give(result, [to.start, to.pitch, element << 32 | value, to.width / element, to.height])
            }
            Work::Callback([function, argument, ..]) => self.give(result, [function, argument]),
            Work::Wait(event) | Work::Record(event) => self.give(result, event),
            _ => Err(Failure::Unknown),
        }
    }
}
