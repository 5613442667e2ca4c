"""A benchmark: how long a report takes to open, in Chromium and in Firefox.

pip install playwright marionette_driver
python3 open_time.py LAB RUN_JSON FIREFOX      # repeats that run's mutants until there are 20,000
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from chromium import launch
from marionette_driver.marionette import Marionette
from playwright.sync_api import sync_playwright

MUTANTS = 20_000
RUNS = 5
# The milliseconds from the start of loading until the headline has been painted.
PAINTED = "requestAnimationFrame(() => setTimeout(() => done(document.querySelector('h1') && performance.now())))"


def write_report(lab: str, record: Path, folder: Path) -> Path:
    run = json.loads(record.read_text())
    mutants = [(gate, mutant) for gate in run["gates"] for mutant in gate["mutants"]]
    for index in range(len(mutants), MUTANTS):
        gate, mutant = mutants[index % len(mutants)]
        gate["mutants"].append({**mutant, "name": f"{mutant['name']}-{index}"})
    (folder / "large.json").write_text(json.dumps(run))
    subprocess.run([lab, "report", folder / "large.json", "-o", folder / "out"], stdout=subprocess.DEVNULL)
    return folder / "out" / "index.html"


def in_chromium(report: Path) -> Iterator[float]:
    with sync_playwright() as playwright:
        browser = launch(playwright)
        for _ in range(RUNS):
            with browser.new_page() as page:
                page.goto(report.as_uri())
                yield page.evaluate(f"new Promise(done => {PAINTED})")


def in_firefox(report: Path) -> Iterator[float]:
    """Playwright drives only a Firefox of its own making."""
    program = Path(sys.argv[3]).resolve()
    browser = Marionette(bin=str(program), headless=True, gecko_log=str(report.with_name("firefox.log")))
    browser.start_session()
    for _ in range(RUNS):
        browser.navigate("about:blank")
        browser.navigate(report.as_uri())
        yield browser.execute_async_script(f"const [done] = arguments; {PAINTED}")
    browser.quit()


with tempfile.TemporaryDirectory() as folder:
    report = write_report(sys.argv[1], Path(sys.argv[2]), Path(folder))
    print(f"{MUTANTS} mutants, {report.stat().st_size / 1e6:.1f} MB")
    for name, timed in [("Chromium", in_chromium), ("Firefox", in_firefox)]:
        times = list(timed(report))
        print(f"{name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")
