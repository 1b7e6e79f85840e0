"""The page, in headless Chromium."""

import os
from pathlib import Path

import pytest
from finding_samples import LEAK, MAIN, WRITE
from report_samples import CALLGRIND, cachegrind, call_graph, massif
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.support.ui import Select, WebDriverWait

SOURCE = "".join(f"code of line {number};\n" for number in range(1, 40))
MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!-- $data operator<<"
FLAGS = [
    "--headless",
    "--window-size=1400,1400",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        script = (
            "return [...document.querySelectorAll(arguments[0])].map(it => it.innerText ?? it.textContent)"
        )
        return [" ".join(text.split()) for text in self.driver.execute_script(script, selector)]

    def until(self, condition):
        wait = WebDriverWait(self.driver, 60, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def boxes(self):
        """The share of the flame graph's width that each box takes."""
        script = """return [...document.querySelectorAll("g.frame")].map(it => [
            it.getAttribute("name"),
            it.firstChild.getAttribute("width") / it.parentNode.getAttribute("width")])"""
        return {name: round(share, 2) for name, share in self.driver.execute_script(script)}


@pytest.fixture(scope="module")
def driver(need):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    for flag in FLAGS:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def opened(driver, report):
    """opened("FILE") makes a page and loads it. A script's error, or an attempt to fetch, fails the test."""

    def load(*arguments):
        report(*arguments, "-o", "page.html")
        driver.get(Path("page.html").resolve().as_uri())
        return Page(driver)

    yield load
    assert driver.get_log("browser") == []


def test_a_flame_graph_zooms_and_leads_to_annotated_source(opened, put):
    put("src/demo.c", SOURCE)
    page = opened(put("costs", CALLGRIND), "-I", "src")
    page.until(lambda: page.boxes() == {"all": 1, "main": 1, "parse": 0.6, "write": 0.3})
    assert page.texts(".source .marked") == ["400 8 code of line 8;"]
    page.find("g[name=write] rect")[0].click()
    page.until(lambda: page.boxes() == {"all": 1, "main": 1, "write": 1})
    assert "write.c:20 was not found" in page.texts(".details")[0]
    page.find("g[name=main] rect")[0].click()
    assert page.texts(".source .marked") == ["600 4 code of line 4;"]
    page.find(".event input")[1].click()
    page.until(lambda: page.boxes() == {"all": 1, "main": 1, "parse": 0.67})
    page.find("input[placeholder=Highlight]")[0].send_keys("PARS")
    assert page.texts(".status") == ["20 Dr (66.7%) match"]


def test_the_heap_shows_the_tree_of_the_chosen_snapshot(opened, put):
    put("demo.c", SOURCE)
    page = opened(put("heap", massif()))
    page.until(lambda: page.boxes().get("grow (demo.c:8)") == 0.77)
    assert page.texts(".source .marked") == ["1,000 8 code of line 8;"]
    assert len(page.find(".timeline path.heap")) == 1
    page.find(".timeline circle")[0].click()
    page.until(lambda: page.boxes() == {"all": 1, "start (demo.c:2)": 1})
    Select(page.find("select")[0]).select_by_index(1)
    page.until(lambda: "main (demo.c:4)" in page.boxes())


def test_findings_come_with_ranks_stacks_and_source(opened, put, checked):
    put("demo.c", SOURCE)
    checked("out/0.xml", WRITE, LEAK)
    checked("out/1.xml", WRITE)
    put("out/costs.0", cachegrind(100))
    put("out/costs.1", cachegrind(900))
    page = opened("out", "-I", ".")
    assert page.texts("h2") == ["InvalidWrite", "Leak_DefinitelyLost"]
    assert page.texts(".occurrence") == ["2 times, in 2 of 2 ranks: 0-1", "in 1 of 2 ranks: 0"]
    assert page.texts(".marked") == ["4 code of line 4;", "20 code of line 20;"]
    page.find("input")[0].send_keys("definitely")
    assert page.texts("h2") == ["Leak_DefinitelyLost"]
    page.find("nav button")[1].click()
    page.find(".beside tbody tr")[1].click()
    assert page.texts(".beside > .card td:nth-child(2)") == ["1.00", "1.80"]
    assert "Ir in a rank: least 100, mean 500, most 900 in rank 1" in page.texts(".details .hint")


def test_changes_are_shown(opened, put):
    page = opened("--diff", put("old", cachegrind(100)), put("new", cachegrind(170)))
    assert page.texts(".card dd") == ["700", "770", "+70 +10.00%"]
    assert page.texts(".card td .name") == ["main"]


def test_markup_in_names_and_source_stays_text(opened, put, checked):
    put("demo.c", f"{MARKUP}\n" * 30)
    frame = MAIN._replace(function=MARKUP, directory=None)
    page = opened(
        checked("found.json", WRITE._replace(headline=MARKUP, stack=(frame,))),
        put("heap", massif().replace("grow", MARKUP).replace("./demo", MARKUP)),
        put("costs", CALLGRIND.replace("parse", MARKUP).replace("./demo", MARKUP)),
    )
    for number, tab in enumerate(page.find("nav button"), 1):
        tab.click()
        panel = f"[role=tabpanel]:nth-child({number})"
        assert MARKUP in page.texts(f"{panel} .code")
        assert any(it.get_attribute("title").startswith(MARKUP) for it in page.find(f"{panel} .name"))
    page.until(lambda: any("operator<<" in it for it in page.texts(".d3-flame-graph-label")))
    assert page.driver.execute_script("return [window.ran, document.images.length]") == [None, 0]


def test_an_empty_profile_gives_a_page(opened, put):
    page = opened(put("costs", "cmd: true\nevents: Ir\nsummary: 0\n"))
    page.until(lambda: "There are no Ir to show." in page.texts(".hint"))
    assert "0 functions" in page.texts("h2")


def test_100000_functions_draw_little_and_can_all_be_found(opened, put):
    own = {f"f{number}": 1 + 10**6 // (number + 1) for number in range(100_000)}
    calls, inclusive = {}, dict(own)
    for number in range(99_999, 0, -1):
        caller, callee = f"f{number // 10}", f"f{number}"
        calls[caller, callee] = inclusive[callee]
        inclusive[caller] += inclusive[callee]
    page = opened(put("costs", call_graph(own, calls)))
    page.until(lambda: page.boxes().get("f0") == 1)
    assert page.driver.execute_script("return document.querySelectorAll('*').length") < 10_000
    page.find("input[placeholder=Filter]")[0].send_keys("f99999")
    [row] = page.find(".beside > .card tbody tr")
    row.click()
    assert page.texts(".details .name") == ["f99999", "f9999"]


def test_both_colour_schemes_are_followed(opened, put):
    page = opened(put("costs", CALLGRIND))
    lightness = {}
    for scheme in ("dark", "light"):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})
        colours = map(page.find("body")[0].value_of_css_property, ("background-color", "color"))
        lightness[scheme] = [int(it.removeprefix("rgba(").split(",")[0]) > 128 for it in colours]
    assert lightness == {"dark": [False, True], "light": [True, False]}


def test_scopes_events_are_summed_and_can_be_searched(opened, put, cli, report):
    put("data", "x" * 12_345)
    for name in ("first", "second"):
        cli("scope", "-o", name, "--", "sha256sum", "data", MARKUP)
    assert "24,690 0 2 data" in " ".join(report("first", "second").split())
    page = opened("first", "second")
    assert page.texts("h2")[:2] == ["Files", "Looked for and not found"]
    assert page.texts("tbody tr")[0] == "24,690 0 2 data"
    page.find("input")[1].send_keys("ONERROR")
    assert page.texts("section:nth-of-type(2) tbody tr") == [f"2 {MARKUP}"]
    assert not page.driver.execute_script("return window.ran")
