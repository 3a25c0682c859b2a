"""Reads a loaded report as its reader sees it."""


def listed(page):
    """Returns the labels in the table of cases."""
    return page.locator("#case-table .case").all_inner_texts()


def plotted(chart, trace):
    """Returns the y values of a chart's trace."""
    return chart.evaluate("(node, name) => node.data.find((line) => line.name === name).y", trace)


def findings(page):
    """Returns the bold words that start each item of "What to do next"."""
    return page.locator(".findings li").evaluate_all(
        "(items) => items.map((item) => item.querySelector('b').innerText)"
    )


def cells(page, table):
    """Returns the text of each cell in a table's body, by row."""
    rows = page.locator(f"{table} tbody tr")
    return rows.evaluate_all(
        "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.replace(/\\s+/g, ' ').trim()))"
    )


def open_case(page, label):
    """Opens the dialog of the first result with this label, and returns it."""
    page.locator("#case-table").get_by_role("link", name=label, exact=True).first.click()
    dialog = page.locator("#detail")
    dialog.locator("h2", has_text=label).wait_for()
    return dialog
