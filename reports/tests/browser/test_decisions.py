"""The page says what was not tried, and what to change."""

from pathlib import Path

from playwright.sync_api import expect
from reading import ROWS, each


def test_the_first_screen_has_the_three_changes_that_would_catch_the_most(report):
    page = report("survivors")
    assert each(page, "#changes .item") == [
        "+ 4 mutantsGive logits cases that run the unreached lines of tail in moe.cu.",
        "+ 3 mutantsTighten the tolerance of logits to 1e-5.",
        "+ 2 mutantsMake logits fail unless every value is finite.",
    ]
    assert max(each(page, "h1, #changes, #untested", "getBoundingClientRect().bottom")) < 800
    page.click("#changes li:nth-child(2) .item")
    assert each(page, "dialog .item b") == [f"scale-{n} in logits" for n in range(3)]


def test_survivors_are_grouped_by_function(report):
    page = report("survivors")
    assert each(page, "#survivors .item") == ["6 mutantsfused in moe.cu6 missed", "4 mutantstail in moe.cu4 uncovered"]
    page.click("#survivors li:last-child .item")
    assert len(each(page, "dialog .item")) == 4


def test_each_survivor_has_advice_of_its_own(report):
    for name, mutant, advice in [
        ("survivors", "nan-0", "fail unless every value is finite"),
        ("survivors", "scale-0", "A tolerance of 1e-5 would separate"),
        ("survivors", "buried-0", "the comparison has to move"),
        ("mixed", "index-1", "Add a case that executes this code"),
        ("mixed", "guard-1&gate=moe-fused&device=1", "Check this code's own result"),
    ]:
        [shown] = each(report(name, f"mutant={mutant}"), "dialog .advice")
        assert advice in shown, mutant


def test_the_header_tells_of_uncommitted_edits_and_of_several_commits(report):
    assert "2 commits merged0123abc, 4567def with uncommitted edits" in each(report("survivors"), ".facts")[0]
    assert "uncommitted" not in each(report("mixed"), ".facts")[0]


def test_a_merged_run_has_one_count_of_faults_and_lists_all_that_a_device_left_out(report):
    page = report("released")
    assert "all 109 mutants" in each(page, "h1")[0] and "109 / 109" in each(page, ".figures")[0]
    assert each(page, "#untested .count") == ["8 mutants"]
    page.click("#untested .more")
    names = []
    for item in page.locator("#untested button.item").all():
        item.click()
        names += each(page, "dialog:has(.callout) h2, dialog:not(:has(.callout)) .item b")
        page.keyboard.press("Escape")
    assert len(names) == 8


def test_probes_have_a_row_for_each_kernel(report):
    page = report("probed")
    assert each(page, "#probes tbody tr") == ["moe.cu:tail✕missed✕missed–no test can see it", "moe.cu:fused✕missed✓caught–"]
    page.click("#probes tbody tr:last-child td:nth-child(3) button")
    assert each(page, "#drawer-title") == ["moe.cu:fused:probe:nan"]


def test_a_judged_implementation_has_its_diagnoses_and_a_picture_of_the_error(report):
    page = report("judged")
    assert each(page, ".hero .eyebrow, h1") == ["Is this kernel right?", "No. moe-fused differs from the oracle in 3 of 7 cases."]
    assert "left out 2 more cases: too large" in each(page, "#untested")[0] and not each(page, "#mutants")
    assert each(page, ".diagnosis h3") == [
        "Probably the clamp is missing 2 of 5 cases",
        "No known fault explains these 1 of 5 cases",
        "Declined: no bias 1 of 5 cases",
    ]
    assert "1 of 5 cases were declined" in each(page, "#untested")[0]
    assert each(page, ".diagnosis:nth-of-type(2) .blocks span") == ["", "", "", "2"]


def test_the_samples_repeat_command_names_its_device(report):
    page = report(Path(__file__).resolve().parents[2] / "sample" / "index")
    page.click("#mutants tr:last-child .cell")
    assert "--device cpu" in each(page, ".command code")[0]


def test_what_only_tests_run_comes_first(report):
    page = report("reach")
    assert "Only tests run fused." in each(page, "h1")[0]
    assert each(page, "#reach tbody tr") == ["fused (kernel)moe.cu:1✕tests onlymoe", "forwardmoe.cu:1✓production"]


def test_test_cases_that_caught_nothing_come_first(report):
    page = report("test-cases")
    assert each(page, "#test-cases tbody td:is(:first-child, :nth-child(3))") == ["shape", "✕nothing", "values", "1 mutant"]
    page.click("#test-cases tbody .more")
    assert len(each(page, "dialog .item")) == 1


def test_a_list_of_survivors_outlasts_a_reload_and_back_returns_to_it(report):
    page = report("survivors")
    page.click("#survivors li:last-child .item")
    page.reload()
    page.click("dialog li:last-child .item")
    expect(page.locator("dialog .callout")).to_have_count(1)
    page.go_back()
    expect(page.locator("dialog[open] .item")).to_have_count(4)


def test_search_takes_a_survivors_function(report):
    page = report("survivors")
    page.fill("#search", "tail uncovered")
    assert len(each(page, ROWS)) == 4


def test_a_phone_shows_all_three_probes(report):
    page = report("probed")
    page.set_viewport_size({"width": 390, "height": 800})
    assert max(each(page, "#probes td", "getBoundingClientRect().right")) <= 390
