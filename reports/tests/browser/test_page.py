import math

from playwright.sync_api import expect
from reading import ROWS, each, focused


def test_the_first_screen_says_whether_to_trust_the_gates(report):
    page = report("compared")
    assert each(page, "h1") == ["No. rope went red on the real code."]
    facts = "".join(each(page, ".facts"))
    assert all(fact in facts for fact in ["Example CPU", "Example GPU, sm_110", "0123abc"])
    assert "Guard: 4 bytes past out" in each(page, "#attention .item")[0]
    assert "stopped early" in each(page, "#untested .item")[0]
    assert "newly missedguard-1 in moe-fused on cuda" in "".join(each(page, "#worse .item"))
    assert max(each(page, "#attention li:first-child, #untested li:first-child", "getBoundingClientRect().bottom")) < 800


def test_only_a_caught_mutant_earns_a_yes(report):
    for name, answer in [("main-job", "Yes."), ("untried", "Green."), ("sample", "So far."), ("killed", "Not yet.")]:
        assert each(report(name), "h1 b") == [answer]


def test_the_plot_puts_each_mutant_on_its_side_of_the_tolerance(report):
    page = report("caught-and-missed")
    limit, missed, caught = (each(page, f".track .{kind}", "offsetLeft")[0] for kind in ["limit", "missed", "caught"])
    baselines = each(page, ".track .baseline", "offsetLeft")
    assert baselines[0] < missed < limit and baselines[1] < limit
    assert abs((caught - limit) / (limit - baselines[0]) * 4 - math.log10(480)) < 0.05
    assert each(page, ".plot-gate .floor") == ["over 100000%", "–"]


def test_the_grid_groups_devices_and_filters(report):
    page = report("mixed")
    assert each(page, ".devices th") == ["cpu Example CPU", "cuda Example GPU"]
    assert each(page, ".grid tr.differs .name") == each(page, ROWS)[:2]
    page.click(".chip:last-child")
    assert each(page, ROWS) == ["other-order", "guard-1"]
    page.click(".chip:last-child")
    page.click(".chip:nth-child(2)")
    assert each(page, ROWS) == ["guard-1", "double-intermediate"]
    page.press("#kind-filter", "n")
    assert each(page, ROWS) == ["double-intermediate"]
    page.click(".chip:nth-child(2)")
    page.press("#under-filter", "r")
    assert each(page, ROWS) == ["f32-angle"]


def test_a_link_opens_all_that_is_known_of_a_mutant(report):
    page = report("mixed", "gate=moe-fused&device=1&mutant=double-intermediate")
    assert each(page, "dialog[open] .eyebrow") == ["Mutant under moe-fused on cuda"]
    assert each(page, ".why") == ["Numeric: the error is 480 × the tolerance (case 3-tokens)"]
    assert each(page, ".diff .added code") == ["    out[i] = __float2half(2 * v);"]
    assert each(page, ".worst dd") == ["[2, 5]", "1.5", "0.75"]
    assert "".join(each(page, ".blocks span")) == "122233332233333333"
    assert each(page, ".command code") == ["lab gate moe-fused --mutate double-intermediate"]
    page.click("dialog .more")
    assert focused(page).startswith("line 7")


def test_source_is_highlighted_and_marked_by_shape(report, pages):
    page = report("mixed")
    assert each(page, ".source .sign") == ["", "", "∅", "✕", "‼", "✓", "✓", "", ""]
    assert each(page, ".source .t-keyword")[0] == "const"
    assert each(page, ".source code") == (pages / "moe.cu").read_text().splitlines()
    assert each(page, ".source .skipped code") == ["STAMP(fused)"]


def test_every_button_works_and_shows_no_missing_value(report):
    shown = report("mixed").eval_on_selector_all(
        ".item, .gate-name, .track button, .cell, .sign button",
        "all => all.map(button => (button.click(), document.body.innerText))",
    )
    assert len(shown) > 50
    assert not [text for text in shown for word in ["undefined", "null", "[object", "NaN×", "e308"] if word in text]


def test_the_keyboard_reaches_a_mutant_and_comes_back(report):
    page = report("mixed")
    page.keyboard.type("/double")
    assert each(page, ROWS) == ["double-intermediate"]
    assert any(page.keyboard.press("Tab") or focused(page).startswith("baseline of") for _ in range(20))
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    cell = focused(page)
    assert cell.startswith("double-intermediate in logits-narrow on cpu: missed")
    page.keyboard.press("Enter")
    assert "the error moved by 4.6e-5; the tolerance is 217 times that" in each(page, "dialog[open] .why")[0]
    page.keyboard.press("Escape")
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert focused(page) == cell


def test_it_follows_the_systems_colours_and_fits_a_phone(report):
    page = report("mixed")
    background = "getComputedStyle(document.body).backgroundColor"
    page.emulate_media(color_scheme="light")
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click(".theme")
    assert page.evaluate(background) == light
    page.set_viewport_size({"width": 390, "height": 800})
    assert each(page, "html", "scrollWidth")[0] <= 390


def test_hostile_text_stays_text(report, pages):
    hostile = (pages / "hostile.txt").read_bytes().decode()
    shown = hostile.replace("\x1b", "␛").replace("\0", "␀").replace("\u202e", "\\u{202e}")
    page = report("hostile")
    page.click(".cell.bad")
    for selector in [ROWS, ".project", ".source .file", "#drawer-title", ".command code", "dialog details .log"]:
        assert each(page, selector) == [shown], selector
    assert "\n".join(each(page, ".source code")) == shown
    assert page.evaluate("[document.scripts.length, document.images.length, 'x' in window]") == [2, 0, False]


def test_twenty_thousand_mutants_make_a_small_document(report):
    page = report("many_mutants")
    assert len(each(page, "body *", "tagName")) < 5000
    assert each(page, ".pager span") == ["1 to 50 of 20,000 mutants"]
    page.click("#next")
    assert each(page, ROWS)[0] == "store-5099"
    page.keyboard.type("/store-9876")
    assert each(page, ROWS) == ["store-9876"]
    page.click("tr:last-child .cell")
    assert each(page, "#drawer-title") == ["store-9876"]


def test_back_closes_a_mutant_and_stays_in_the_report(report):
    page = report("mixed")
    page.click("tr:last-child .cell")
    expect(page.locator("dialog[open]")).to_have_count(1)
    page.go_back()
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert each(page, ROWS)
    page.go_forward()
    expect(page.locator("dialog[open]")).to_have_count(1)


def test_a_reload_keeps_the_search_and_the_filters(report):
    page = report("mixed")
    page.fill("#search", "moe")
    page.click(".chip:nth-child(2)")
    page.select_option("#kind-filter", "automatic")
    page.click("nav a:last-child")
    assert each(page, ROWS) == ["guard-1"]
    page.reload()
    assert each(page, ROWS) == ["guard-1"]
    assert each(page, "#search, #kind-filter", "value") == ["moe", "automatic"]
    assert len(each(page, ".chip[aria-pressed=true]")) == 1


def test_a_link_to_what_is_not_in_the_run_says_so(report):
    for fragment in ["gate=moe-fused&mutant=gone", "gate=gone"]:
        page = report("mixed", fragment)
        assert each(page, "dialog[open] .eyebrow, #drawer-title") == ["Not in this run", "gone"]
        assert not each(page, "dialog .good")


def test_search_takes_gates_outcomes_several_words_and_lines(report):
    page = report("mixed")
    for text, rows in [
        ("logits-narrow", ["double-intermediate"]),
        ("uncovered", ["index-1"]),
        ("MISSED  moe-fused", ["guard-1"]),
        ("moe.cu:3", ["index-1", "index-2", "index-3"]),
        ("moe.cu:33", []),
    ]:
        page.fill("#search", text)
        assert each(page, ROWS) == rows, text


def test_a_sample_says_so_and_its_untried_lines_do_not_look_safe(report):
    page = report("sample")
    assert "a sample: 1 of 200" in each(page, "h1")[0]
    assert "199 of 200 automatic mutants were not tried" in each(page, "#untested")[0]
    assert each(page, ".source .untried code") and "nothing is known of it" in each(page, "#source .lead")[0]


def test_the_plots_axis_stays_in_view_on_a_phone(report):
    page = report("mixed")
    page.set_viewport_size({"width": 390, "height": 400})
    page.evaluate("document.querySelector('.plot-gate:last-of-type, .plot > .key').scrollIntoView({block: 'end', behavior: 'instant'})")
    [axis] = each(page, ".axis .track", "getBoundingClientRect().toJSON()")
    assert 0 < axis["top"] < 400 and axis["right"] <= 390
