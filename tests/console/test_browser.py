"""The console in a real browser."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.samples import payments, slow_request
from tests.service import Server, csv_text, new_name, succeeded

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HOSTILE = ["<script>alert(1)</script>", "=1+1", 'a"; drop', "$x$", "_{0}"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keyed"), admin_key="the-admin-key") as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a service's page. The test fails if any page asks another host for anything, or breaks a script."""
    faults = []
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:

        def open_page(service, path="/"):
            page = context.new_page()
            own = (f"{service.base_url}/", "data:")
            page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
            page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.goto(f"{service.base_url}{path}")
            return page

        yield open_page
    assert not faults


def press(page, name, role="button"):
    """By keyboard, and at a phone's width with nothing off the side."""
    (target := page.get_by_role(role, name=name, exact=True).first).wait_for()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    with page.expect_navigation():
        target.press("Enter")


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    press(page, "Sign in")


def choose_file(page, name, text):
    page.get_by_label("File").set_input_files({"name": name, "mimeType": "text/csv", "buffer": text.encode()})


@pytest.mark.parametrize("service", ["server", "keyed"])
def test_from_upload_to_report_to_prediction_to_promotion(visit, service, request):
    page, name = visit(api := request.getfixturevalue(service)), new_name()
    if service == "keyed":
        sign_in(page, "the-admin-key")
    press(page, "Data sets", "link")
    choose_file(page, f"{name}.csv", csv_text(payments(labels=("ok", "fraud"))))
    press(page, "Upload")
    expect(page.get_by_text("200 rows and 3 columns")).to_be_visible()
    profile = page.url
    for algorithm in ("logistic", "naive_bayes"):
        page.goto(profile)
        page.get_by_label("Column to predict").select_option("y")
        page.get_by_label("Algorithm").select_option(algorithm)
        press(page, "Train")
        press(page, "Read the report", "link")
    expect(page.get_by_role("heading", name="This model clearly beats the baseline.")).to_be_visible()
    expect(page.get_by_role("img", name="ROC curve")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as one file").click()
    assert download.value.path().read_text() == api.get(f"/v1/models/{name}@2/report.html").text

    press(page, "Try", "link")
    page.get_by_label("z", exact=True).fill("640")
    page.get_by_label("a", exact=True).fill("")
    press(page, "Predict")
    shown = float(page.locator("#answer .big").inner_text().removesuffix("%")) / 100
    assert shown == pytest.approx(api.scores(f"{name}@2", [[640, None]])[0], abs=5e-4)

    press(page, "Versions", "link")
    for button, live in [("Promote: version 2", 2), ("Roll back: version 1", 1)]:
        press(page, button)
        expect(page.get_by_role("status")).to_have_text(f"Version {live} is now live.")
        assert succeeded(api.try_predict(name, [[1, 1]]))["version"] == live
    api.put(f"/v1/models/{name}/aliases/live", json={"version": 2})
    page.reload()
    assert succeeded(api.try_predict(name, [[1, 1]]))["version"] == 2
    expect(page.get_by_role("status")).to_have_count(0)


def test_a_refused_form_says_why_and_keeps_what_was_typed(visit, server):
    page, text = visit(server, "/console/datasets"), "a;y\n" + "1,250;0\n2,500;1\n" * 10
    choose_file(page, "My sales (1).csv", text)
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("decimal=,")
    expect(page.get_by_label("Name")).to_have_value("My-sales-1-")
    choose_file(page, "again.csv", text)
    page.get_by_label("Decimal mark").select_option(",")
    press(page, "Upload")
    expect(page.get_by_role("region", name="The first rows")).to_contain_text("1.25")
    page.get_by_label("Algorithm").select_option("knn")
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("Name the target")
    expect(page.get_by_label("Algorithm")).to_have_value("knn")


def test_a_job_shows_its_progress_and_can_be_cancelled(visit, server):
    job = succeeded(server.try_train(server.upload(payments()), wait=0, **slow_request()))
    page = visit(server, f"/console/jobs/{job['id']}")
    expect(page.locator("#stage")).to_contain_text("fold", timeout=60_000)
    page.get_by_role("button", name="Cancel the job").press("Enter")  # the page's own reload may overtake the answer
    expect(page.locator("#stage")).to_have_count(0)
    assert succeeded(server.get(f"/v1/jobs/{job['id']}"))["status"] == "cancelled"


def test_monitoring_shows_decisions_and_drift(visit, server):
    server.set_policy(name := server.train(payments(1000)), review_at=0.5)
    expect(visit(server, f"/console/models/{name}/monitor").get_by_text("No decisions in this")).to_be_visible()
    fresh = payments(300, seed=1)
    server.decide_all(name, ((i, [float(fresh["z"][i] + 400), int(fresh["a"][i])]) for i in range(300)))
    server.label(name, dict(enumerate(fresh["y"])))
    page = visit(server, f"/console/models/{name}/monitor")
    expect(page.get_by_role("row", name=re.compile("^z .* drifted"))).to_be_visible()
    expect(page.get_by_role("row", name=re.compile("^a .* no alarm"))).to_be_visible()
    expect(page.get_by_text("300 labelled")).to_be_visible()


def test_users_text_stays_text_on_every_page(visit, server):
    table = {name: [HOSTILE[row % (index + 2) % 5] for row in range(90)] for index, name in enumerate(HOSTILE)}
    name = server.train(dataset := server.upload(table, skip_rows=0), target=HOSTILE[3], algorithm="c45")
    pages = [f"/console/datasets/{dataset}", f"/v1/models/{name}/report.html"]
    for path in pages + [f"/console/models/{name}{tab}" for tab in ("", "/report", "/try", "/boundary")]:
        page = visit(server, path)
        assert HOSTILE[0] in page.locator("main").text_content()
        assert not page.locator("main script").count()
    assert "$x$" in page.locator("main svg").text_content()


def test_a_sign_in_has_its_keys_scope_and_ends_with_it(visit, keyed):
    name, key = keyed.train(payments()), keyed.cli("keys", "create", "viewer", "--scope", "read")
    page = visit(keyed, f"/console/models/{name}")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    sign_in(page, key)
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)
    [cookie] = page.context.cookies()
    assert cookie["httpOnly"]
    assert key not in cookie["value"]
    assert page.request.post(page.url, form={"alias": "live", "version": 1}).status == 403

    press(page, "Sign out")
    assert keyed.get("/", headers={"Authorization": "", "Cookie": "{name}={value}".format(**cookie)}).status_code == 401
    sign_in(page, key)
    keyed.cli("keys", "revoke", key.split("_")[1])
    assert page.reload().status == 401


def try_it_out(page, method, path):
    """Runs the example in /docs, and returns the answer's status."""
    operation = page.locator(f".opblock-{method}", has=page.locator(f'[data-path="{path}"]'))
    operation.locator(".opblock-summary-control").click()
    with page.expect_response(lambda response: response.request.method == method.upper()) as answer:
        operation.locator("button.execute").click()
    return answer.value.status


def test_the_printed_link_opens_the_console_and_the_reference_to_one_browser(browser, tmp_path):
    with Server(tmp_path, "--demo") as server, browser.new_context() as own, browser.new_context() as later:
        page = own.new_page()
        for _ in range(2):
            page.goto(server.link)
            expect(page.get_by_role("link", name="cards").first).to_be_visible()
        assert "token" not in page.url
        assert later.new_page().goto(server.link).status == 401

        (elsewhere := tmp_path / "elsewhere").mkdir()
        (elsewhere / "index.html").write_text(f'<iframe src="{server.base_url}/docs"></iframe>')
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body: 'a,y\\n1,0'})"
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=elsewhere)) as other:
            threading.Thread(target=other.serve_forever, daemon=True).start()
            for host in ("127.0.0.1", "localhost"):  # another port, and another site
                page.goto(f"http://{host}:{other.server_port}")
                assert page.frames[1].title() != "Oddsmith - Swagger UI"
                page.evaluate(post, f"{server.base_url}/v1/datasets?name=planted")
            other.shutdown()
        assert server.log.count('"status": 401') == 3
        assert server.get("/v1/datasets/planted").status_code == 404

        page.goto(f"{server.base_url}/docs")
        assert page.title() == "Oddsmith - Swagger UI"
        assert try_it_out(page, "post", "/v1/datasets") == 201
        assert try_it_out(page, "delete", "/v1/datasets/{ref}") == 204
        assert try_it_out(page, "post", "/v1/models/{ref}/predict") == 200
        assert try_it_out(page, "put", "/v1/models/{ref}/policy") == 200
