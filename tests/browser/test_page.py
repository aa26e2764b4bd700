"""The HTML reports, as local files in headless Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support.harness import run_tensorblame, save_model
from support.networks import Builder
from support.reports import INJECTION_NAME, prepare_command_lines

SECTIONS = {
    "defect": ["findings", "error", "outputs", "range", "tensors"],
    "rounding": ["gate", "error", "outputs", "chosen", "sources", "range", "tensors"],
    "identical": ["outputs", "range", "tensors"],
    "overflow": ["findings", "error", "outputs", "range", "tensors"],
    "trace": ["findings", "error", "outputs", "range", "tensors"],
    "compare": ["outputs"],
    "ops": ["operators", "variations"],
    "suite": ["findings", "models"],
    "inspect": [],
}
ESCAPED_NAME = INJECTION_NAME.replace("\u202e", "\\u202e")
HAS_PIXELS_SCRIPT = (
    "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"
)


@pytest.fixture(scope="module")
def pages_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    for kind, command_line in prepare_command_lines(directory).items():
        run_tensorblame(*command_line, "--json", directory / "report.json")
        assert (
            run_tensorblame("report", directory / "report.json", "--html", directory / f"{kind}.html").returncode == 0
        )
    return directory


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that fails the test on any script error, dialogue or subresource request."""
    tab = browser.new_page(offline=True, viewport={"width": 1200, "height": 800})
    errors = []
    tab.on("pageerror", errors.append)
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("dialog", lambda dialogue: (errors.append(dialogue.message), dialogue.dismiss()))
    tab.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
    yield tab
    tab.close()
    assert errors == []


def get_column_texts(page, section, title):
    index = page.locator(f"#{section} th").all_inner_texts().index(title)
    return page.locator(f"#{section} tbody td:nth-child({index + 1})").all_inner_texts()


@pytest.mark.parametrize("kind", SECTIONS)
def test_report_renders_within_mobile_viewport(page, pages_directory, kind):
    page.goto((pages_directory / f"{kind}.html").as_uri())
    section_ids = page.eval_on_selector_all("section", "all => all.map(each => each.id)")
    assert [name for name in section_ids if name in SECTIONS[kind]] == SECTIONS[kind]
    assert [
        index for index, canvas in enumerate(page.locator("canvas").all()) if not canvas.evaluate(HAS_PIXELS_SCRIPT)
    ] == []
    assert kind == "inspect" or page.locator("h1").bounding_box()["y"] < 120
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")
    assert page.locator("img").count() == 0
    assert not {"undefined", "null", "false", "[object"} & set(page.inner_text("body").split())


def test_injected_markup_is_escaped(page, pages_directory):
    page.goto((pages_directory / "defect.html").as_uri())
    assert page.inner_text("#finding-1 h3 code") == ESCAPED_NAME
    assert ESCAPED_NAME in page.inner_text(".verdict")
    assert ESCAPED_NAME in get_column_texts(page, "tensors", "node")
    assert ESCAPED_NAME in page.inner_text("#error .readout")
    assert ESCAPED_NAME in page.locator(".graphs .blamed title").last.text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)


def test_graphs_are_aligned_at_fault(page, pages_directory):
    page.goto((pages_directory / "defect.html").as_uri())
    sign = page.locator(".sign.bad").bounding_box()
    softmaxes = page.locator(".graphs g", has_text="axis=-1")
    boxes = [box.bounding_box() for box in softmaxes.locator("rect").all()]
    assert len(boxes) == 2
    assert boxes[0]["x"] < sign["x"] < boxes[1]["x"]
    assert boxes[0]["y"] == pytest.approx(boxes[1]["y"], abs=2)


def test_keyboard_filters_and_sorts_table(page, pages_directory):
    page.goto((pages_directory / "defect.html").as_uri())
    assert get_column_texts(page, "tensors", "operator")[:2] == ["Softmax"] * 2  # sorted by caused error
    page.keyboard.press("/")
    page.keyboard.type("GELU float32")
    assert get_column_texts(page, "tensors", "operator") == ["Gelu"] * 3
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    descending = [int(text) for text in get_column_texts(page, "tensors", "#")]
    page.keyboard.press("Space")
    assert [int(text) for text in get_column_texts(page, "tensors", "#")] == sorted(descending) == descending[::-1]


def test_keyboard_pans_and_zooms_plot(page, pages_directory):
    page.goto((pages_directory / "defect.html").as_uri())
    span_script = "canvas => { const { min, max } = Chart.getChart(canvas).scales.x; return max - min; }"
    full_span = page.eval_on_selector("#error canvas", span_script)
    page.focus("#error .plot")
    page.keyboard.press("Home")
    expect(page.locator("#error .readout")).to_contain_text("Gather")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#error .readout")).to_contain_text("norm0")
    page.keyboard.press("+")
    assert page.eval_on_selector("#error canvas", span_script) == round(full_span / 3)


def test_selecting_tensor_updates_details(page, pages_directory):
    page.goto((pages_directory / "rounding.html").as_uri())
    name = get_column_texts(page, "chosen", "name")[-1]
    assert page.inner_text("#chosen h3 code") != name
    page.locator("#chosen tbody button").last.press("Enter")
    assert page.inner_text("#chosen h3 code") == name
    assert page.locator("#chosen canvas").first.evaluate(HAS_PIXELS_SCRIPT)


def test_theme_follows_system_preference_and_toggle(page, pages_directory):
    page.emulate_media(color_scheme="dark")
    page.goto((pages_directory / "defect.html").as_uri())
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    dark_image = page.eval_on_selector("#error canvas", "canvas => canvas.toDataURL()")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    assert page.eval_on_selector("#error canvas", "canvas => canvas.toDataURL()") != dark_image


def test_text_page_follows_system_theme(page, pages_directory):
    page.emulate_media(color_scheme="dark")
    page.goto((pages_directory / "inspect.html").as_uri())
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_text_report_is_shown_without_javascript(browser, pages_directory):
    tab = browser.new_page(offline=True, java_script_enabled=False)
    tab.goto((pages_directory / "defect.html").as_uri())
    assert tab.inner_text("body").startswith("defect   output")
    tab.close()


def test_page_size_is_bounded_for_7000_nodes(page, tmp_path):
    builder = Builder(np.float16, "/model/encoder/layers/feed_forward/intermediate_dense/")
    x = builder.input("x", [4, 8])
    for _ in range(3499):
        x = builder.Tanh(builder.Add(x, 0.25))
    run_tensorblame("check", save_model(tmp_path, "deep.onnx", builder.model(y=x)), "--html", tmp_path / "deep.html")
    assert (tmp_path / "deep.html").stat().st_size < 5e6
    page.goto((tmp_path / "deep.html").as_uri())
    assert "7,000 tensors" in page.inner_text("#tensors")
    assert page.locator("#tensors tbody tr").count() == 25
