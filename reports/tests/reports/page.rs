use exl3_record::{Run, State};
use exl3_reports::Report;
use serde_json::json;

use crate::chromium::Page;
use crate::examples::*;

const ROWS: &str = ".grid tbody .name";

fn open(run: Run) -> Page {
    Page::open(&Report::new(run), "")
}

fn numbers(page: &mut Page, selector: &str, property: &str) -> Vec<f64> {
    page.each(selector, property).iter().map(|x| x.as_f64().unwrap()).collect()
}

#[test]
#[ignore = "needs Chromium"]
fn the_first_screen_says_whether_to_trust_the_gates() {
    let mut page = Page::open(&Report::new(mixed()).compared_with(main_job()), "");
    assert_eq!(page.texts("h1"), ["No. rope went red on the real code."]);
    let facts = page.texts(".facts").concat();
    assert!(["Example CPU", "Example GPU, sm_110", "0123abc"].iter().all(|fact| facts.contains(fact)), "{facts}");
    assert!(page.texts("#attention .item")[0].contains("Guard: 4 bytes past out"));
    assert!(page.texts("#untested .item")[0].contains("stopped early"));
    assert!(page.texts("#worse .item").concat().contains("newly missedguard-1 in moe-fused on cuda"));
    let bottoms =
        numbers(&mut page, "#attention li:first-child, #untested li:first-child", "getBoundingClientRect().bottom");
    assert!(bottoms.iter().all(|&bottom| bottom < 600.0), "{bottoms:?}");
}

#[test]
#[ignore = "needs Chromium"]
fn only_a_caught_mutant_earns_a_yes() {
    let mut untried = main_job();
    untried.gates[0].mutants.clear();
    let killed = Run { state: State::Running, gates: vec![], ..main_job() };
    for (run, answer) in [(main_job(), "Yes."), (untried, "Green."), (killed, "Not yet.")] {
        assert_eq!(open(run).texts("h1 b"), [answer]);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_plot_puts_each_mutant_on_its_side_of_the_tolerance() {
    let mut page = open(Run { gates: [main_job().gates, blind().gates].concat(), ..main_job() });
    let mut x = |selector| numbers(&mut page, selector, "offsetLeft");
    let (limit, baselines) = (x(".track .limit")[0], x(".track .baseline"));
    let (missed, caught) = (x(".track .missed")[0], x(".track .caught")[0]);
    assert!(baselines[0] < missed && missed < limit && baselines[1] < limit);
    let decades = (caught - limit) / (limit - baselines[0]) * 4.0;
    assert!((decades - 480f64.log10()).abs() < 0.05, "{decades}");
    assert_eq!(page.texts(".plot-gate .floor"), ["over 100000%", "–"]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_grid_groups_devices_and_filters() {
    let mut page = open(mixed());
    assert_eq!(page.texts(".devices th"), ["cpu Example CPU", "cuda Example GPU"]);
    let all = page.texts(ROWS);
    assert_eq!(page.texts(".grid tr.differs .name"), all[..2]);
    page.click(".chip:last-child");
    assert_eq!(page.texts(ROWS), ["other-order", "guard-1"]);
    page.click(".chip:last-child");
    page.click(".chip:nth-child(2)");
    assert_eq!(page.texts(ROWS), ["guard-1", "double-intermediate"]);
    page.eval("document.getElementById('kind-filter').focus()");
    page.type_text("n");
    assert_eq!(page.texts(ROWS), ["double-intermediate"]);
    page.click(".chip:nth-child(2)");
    page.eval("document.getElementById('gate-filter').focus()");
    page.type_text("r");
    assert_eq!(page.texts(ROWS), ["f32-angle"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_link_opens_all_that_is_known_of_a_mutant() {
    let mut page = Page::open(&Report::new(mixed()), "gate=moe-fused&device=1&mutant=double-intermediate");
    assert_eq!(page.texts("dialog[open] .eyebrow"), ["Mutant under moe-fused on cuda"]);
    assert_eq!(page.texts(".why"), ["Numeric: the error is 480 × the tolerance (case 3-tokens)"]);
    assert_eq!(page.texts(".diff .added code"), ["    out[i] = __float2half(2 * v);"]);
    assert_eq!(page.texts(".worst dd"), ["[2, 5]", "1.5", "0.75"]);
    assert_eq!(page.texts(".blocks span").concat(), "122233332233333333");
    assert_eq!(page.texts(".command code"), ["lab gate moe-fused --mutate double-intermediate"]);
    page.click("dialog .more");
    assert!(page.focused().starts_with("line 7"));
}

#[test]
#[ignore = "needs Chromium"]
fn source_is_highlighted_and_marked_by_shape() {
    let mut page = open(mixed());
    assert_eq!(page.texts(".source .sign"), ["", "", "∅", "✕", "‼", "✓", "✓", "", ""]);
    assert_eq!(page.texts(".source .t-keyword")[0], "const");
    assert_eq!(page.texts(".source code").join("\n") + "\n", mixed().sources["moe.cu"]);
    assert_eq!(page.texts(".source .skipped code"), ["STAMP(fused)"]);
}

#[test]
#[ignore = "needs Chromium"]
fn every_button_works_and_shows_no_missing_value() {
    let mut page = open(mixed());
    let shown = page.eval(
        "[...document.querySelectorAll('.item, .gate-name, .track button, .cell, .sign button')].map(button => {
            button.click();
            return document.body.innerText;
        })",
    );
    let shown = shown.as_array().unwrap();
    assert!(shown.len() > 50);
    for text in shown.iter().map(|text| text.as_str().unwrap()) {
        assert!(!["undefined", "null", "[object", "NaN×", "e308"].iter().any(|word| text.contains(word)), "{text}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_keyboard_reaches_a_mutant_and_comes_back() {
    let mut page = open(mixed());
    page.type_text("/double");
    assert_eq!(page.texts(ROWS), ["double-intermediate"]);
    let reached_grid = (0..20).any(|_| {
        page.press("Tab");
        page.focused().starts_with("baseline of")
    });
    assert!(reached_grid);
    page.press("ArrowDown");
    page.press("ArrowRight");
    let cell = page.focused();
    assert!(cell.starts_with("double-intermediate in logits-narrow on cpu: missed"), "{cell}");
    page.press("Enter");
    assert!(page.texts("dialog[open] .why")[0].contains("the error moved by 4.6e-5; the tolerance is 217 times that"));
    page.press("Escape");
    assert_eq!((page.texts("dialog[open]").len(), page.focused()), (0, cell));
}

#[test]
#[ignore = "needs Chromium"]
fn it_follows_the_systems_colours_and_fits_a_phone() {
    let mut page = open(mixed());
    let background = |page: &mut Page| page.eval("getComputedStyle(document.body).backgroundColor");
    let scheme = |value| json!({"features": [{"name": "prefers-color-scheme", "value": value}]});
    page.call("Emulation.setEmulatedMedia", scheme("light"));
    let light = background(&mut page);
    page.call("Emulation.setEmulatedMedia", scheme("dark"));
    assert_ne!(background(&mut page), light);
    page.click(".theme");
    assert_eq!(background(&mut page), light);
    page.call(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
    );
    assert_eq!(page.eval("document.documentElement.scrollWidth <= innerWidth"), true);
}

#[test]
#[ignore = "needs Chromium"]
fn hostile_text_stays_text() {
    let shown = HOSTILE.replace('\x1b', "␛").replace('\0', "␀").replace('\u{202e}', "\\u{202e}");
    let mut page = open(hostile());
    page.click(".cell.bad");
    for selector in [ROWS, ".project", ".source .file", "#drawer-title", ".command code", "dialog details .log"] {
        assert_eq!(page.texts(selector), [shown.as_str()], "{selector}");
    }
    assert_eq!(page.texts(".source code").join("\n"), shown);
    assert_eq!(page.eval("[document.scripts.length, document.images.length, 'x' in window]"), json!([2, 0, false]));
}

#[test]
#[ignore = "needs Chromium"]
fn ten_thousand_mutants_make_a_small_document() {
    let mut page = open(sweep());
    println!("the page took {:.2} s of processor time to open", page.processor_seconds());
    assert!(page.texts("body *").len() < 5000);
    assert_eq!(page.texts(".pager span"), ["1 to 50 of 10,000 mutants"]);
    page.click("#next");
    assert_eq!(page.texts(ROWS)[0], "store-5099");
    page.type_text("/store-9876");
    assert_eq!(page.texts(ROWS), ["store-9876"]);
    page.click("tr:last-child .cell");
    assert_eq!(page.texts("#drawer-title"), ["store-9876"]);
}
