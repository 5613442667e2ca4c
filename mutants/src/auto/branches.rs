//! Which compilers see each line. This goes by the directives alone, since one may split a block and mislead the parser.

use std::sync::LazyLock;

use regex::Regex;

static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*#\s*(ifdef|ifndef|if|elif|else|endif)\b(.*)").expect("a fixed pattern"));
static NAMES_GPU: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(!)?\s*(?:defined[\s(]*__CUDA(?:_ARCH|CC|CC_RTC)__|__CUDA_ARCH__\s*(?:>|==|$))")
        .expect("a fixed pattern")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Branch {
    Both,
    Gpu,
    Host,
}

/// One for each line.
pub(super) fn branches(code: &str) -> Vec<Branch> {
    // For each open `#if`, the branch of its present lines and of those after its `#else`.
    let mut open: Vec<(Branch, Branch)> = Vec::new();
    let present = |open: &[(Branch, Branch)]| open.last().map_or(Branch::Both, |it| it.0);
    let of_line = |line: &str| {
        if let Some((_, [word, rest])) = DIRECTIVE.captures(line).map(|found| found.extract()) {
            let around = if word.starts_with("if") { Some(present(&open)) } else { open.pop().map(|it| it.1) };
            let condition = match word {
                "ifdef" => format!("defined {rest}"),
                "ifndef" => format!("!defined {rest}"),
                _ => rest.trim_end().to_owned(),
            };
            let sides = |around| if around == Branch::Both { sides(&condition) } else { (around, around) };
            open.extend(around.filter(|_| word != "endif").map(sides));
        }
        present(&open)
    };
    code.split('\n').map(of_line).collect()
}

/// Where the condition holds, and where it does not.
fn sides(condition: &str) -> (Branch, Branch) {
    let found = NAMES_GPU.captures(condition).filter(|_| !condition.contains("||"));
    let (holds, fails) = match found.map(|found| found.get(1).is_some()) {
        None => (Branch::Both, Branch::Both),
        Some(false) => (Branch::Gpu, Branch::Host),
        Some(true) => (Branch::Host, Branch::Gpu),
    };
    (holds, if condition.contains(['&', '>', '=']) { Branch::Both } else { fails })
}
