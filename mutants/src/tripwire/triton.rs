//! Tripwires in Triton's kernels, which can call no Python unless they are interpreted.

use bstr::ByteSlice;
use tree_sitter::Node;

use super::Insertion;
use crate::auto::syntax::Syntax;

pub(super) const MARK: &str = "_lab_executed_in_triton()";

/// A compiled mark traps. The test may never look, so the process asks CUDA about that as it exits.
const DEFINITION: &str = "\
import atexit as _lab_atexit, ctypes as _lab_ctypes, triton as _lab_triton, triton.language as _lab_tl
@_lab_triton.jit
def _lab_executed_in_triton():
    _lab_tl.inline_asm_elementwise('trap; mov.u32 $0, 0;', '=r', [], _lab_tl.int32, False, 1)
def _lab_look_for_trap(illegal_instruction=715, launch_failed=719):
    with __import__('contextlib').suppress(OSError):
        if _lab_ctypes.CDLL('libcuda.so.1').cuCtxSynchronize() in (illegal_instruction, launch_failed):
            _lab_executed()
if type(_lab_executed_in_triton).__name__ == 'InterpretedFunction':
    _lab_executed_in_triton = _lab_executed
else:
    _lab_atexit.register(_lab_look_for_trap)
";

/// What defines [`MARK`], if the node is in a kernel. It stands just ahead of that kernel, since a file may choose
/// the interpreter before it imports Triton.
pub(super) fn definition_for(node: Node<'_>, text: &[u8]) -> Option<Insertion> {
    let is_jit = |decorator: Node<'_>| {
        let words = &text[decorator.byte_range()];
        words.starts_with(b"@triton.jit") || words.starts_with(b"@jit") && text.contains_str("from triton import")
    };
    let is_kernel = |it: Node<'_>| it.kind() == "decorated_definition" && it.parts().into_iter().any(is_jit);
    let top = node.ancestors().find(|above| above.parent().is_some_and(|it| it.kind() == "module"))?;
    node.ancestors().any(is_kernel).then(|| (top.start_byte(), DEFINITION.to_owned()))
}
