"""What a page shows, once it has drawn what came before."""

ROWS = ".grid tbody .name"


def each(page, selector, value="textContent"):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.eval_on_selector_all(selector, f"all => all.map(it => it.{value})")


def focused(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")
