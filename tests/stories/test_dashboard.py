"""The dashboard, served by the real command and read by real Chromium."""

import os
import shutil
import signal
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect
from yarl import URL

from harness.insight import running
from harness.manifests import config_map, deployment, named, on, policy, selectors, weighted

OFFLINE = ("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync")
MARKUP = "<img src=x onerror=alert(1)>"


@asynccontextmanager
async def dashboard(fleet, *args):
    async with running(fleet, "dashboard", *args) as process:
        url = (await process.stdout.readline()).decode().strip()
        assert url, await process.stderr.read()
        yield process, URL(url)


@pytest.fixture
async def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Chromium is not on PATH; on Debian, apt install chromium"
        )
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@asynccontextmanager
async def another_site():
    async def blank(_):
        return web.Response(text="<p>Another site</p>", content_type="text/html")

    runner = web.ServerRunner(web.Server(blank), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def test_a_user_follows_a_workload_in_a_browser(browser, fleet, namespace):
    shop = deployment("web", namespace, replicas=3)
    role = named("rbac.authorization.k8s.io/v1", "Role", MARKUP, namespace, rules=[])
    await fleet.hub.apply(shop, policy("web", namespace, shop, placement=weighted(paris=2, tokyo=1)))
    await fleet.hub.apply(role, policy("odd", namespace, role, placement=on(MARKUP)))
    page, faults, requests = await browser.new_page(color_scheme="light"), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    rows = page.locator("tbody tr")

    async with dashboard(fleet, "-n", namespace) as (process, url):
        await page.goto(str(url))
        paris = page.get_by_role("region", name="paris")
        await expect(paris).to_contain_text("Ready")
        await expect(paris.get_by_role("progressbar")).to_have_count(3)
        await expect(rows.last.locator("td")).to_contain_text(["web", "Healthy", "3/3", "·", "2/2", "1/1"])

        # The problem comes first, and its name and message stay text, here and on its own page.
        await expect(rows.first.locator("td")).to_contain_text([MARKUP, "Failing", MARKUP])
        await rows.first.get_by_role("link").click()
        await expect(page.locator(".finding").first).to_contain_text(f"names the cluster {MARKUP}")
        await expect(page.locator("main img")).to_have_count(0)

        await page.go_back()
        await page.get_by_role("searchbox").fill("deployment")
        await expect(rows).to_have_count(1)
        await page.get_by_role("link", name="web").click()
        stops = page.get_by_role("figure", name="Placement").locator(".stop")
        await expect(stops).to_contain_text(["gets 2 of 3", "gets 1 of 3", "is not among the clusters named"])
        await fleet.hub.patch("Deployment", "web", namespace, {"spec": {"replicas": 6}})
        await expect(stops).to_contain_text(["4/4", "2/2", "ohio"])
        await expect(stops.first.locator(".dots .ready")).to_have_count(4)

        spec = {"resourceSelectors": selectors(shop), "stages": [{"name": "everywhere", "approval": "Manual"}]}
        await fleet.hub.apply(named("escadre.io/v1alpha1", "RolloutPolicy", "web", namespace, spec=spec))
        rollout = page.get_by_role("region", name="Rollout")
        await expect(rollout).to_contain_text("Complete")
        await fleet.hub.patch("Deployment", "web", namespace, {"spec": {"minReadySeconds": 1}})
        await expect(rollout).to_contain_text("AwaitingApproval")
        await expect(stops.first).to_contain_text("stays on revision 1")

        await page.get_by_role("link", name="All workloads").click()
        await fleet.hub.delete("Deployment", "web", namespace)
        await expect(page.get_by_text("Nothing matches.")).to_be_visible()
        for number in range(51):
            await fleet.hub.create(deployment(f"idle-{number}", namespace))
        await expect(page.locator("#range")).to_have_text("1–50 of 51")
        await page.get_by_role("button", name="Next").click()
        await expect(rows).to_contain_text(["idle-50"])

        body = page.locator("body")
        await expect(body).to_have_css("background-color", "rgb(245, 246, 249)")
        await page.emulate_media(color_scheme="dark")
        await expect(body).to_have_css("background-color", "rgb(14, 17, 24)")
        await page.get_by_role("button", name="Switch between light and dark").click()
        await expect(body).to_have_css("background-color", "rgb(245, 246, 249)")
        assert not faults
        assert all(each.startswith(str(url)) for each in requests)

        # Even a site that knows the token reads nothing.
        async with another_site() as elsewhere:
            stranger = await browser.new_page()
            await stranger.goto(elsewhere)
            attempt = "url => fetch(url).then(reply => reply.text(), () => 'refused')"
            assert await stranger.evaluate(attempt, str(url / "api/events")) == "refused"

        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
        await expect(page.get_by_role("status")).to_have_text("Disconnected")


async def test_it_answers_only_its_own_page_on_loopback_and_changes_nothing(fleet, namespace):
    await fleet.hub.apply(config_map("settings", namespace))
    async with dashboard(fleet) as (process, url), aiohttp.ClientSession() as session:
        why = (url / "api/why").with_query(kind="cm", namespace=namespace, name="settings")

        async def status(address, method="GET", **headers):
            async with session.request(method, address, headers=headers) as reply:
                assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
                assert "Access-Control-Allow-Origin" not in reply.headers
                return reply.status

        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
        assert await status(why) == await status(why, Host="localhost:9000") == 200
        assert await status(url.with_path("/")) == await status(url.with_path(f"/{'x' * 32}/api/events")) == 403
        assert await status(why, Host=f"rebound.example:{url.port}") == 403
        assert await status(why, Origin="http://127.0.0.1:1") == await status(why, Origin="null") == 403
        assert await status(why, **{"Sec-Fetch-Site": "cross-site"}) == 403
        assert await status(why, "POST") == await status(why, "DELETE") == 405
        assert await status(why.update_query(name="absent")) == await status(url / "absent.js") == 404

        taken = await fleet.escadre("dashboard", "--port", url.port, check=False)
        assert taken.code == 1
        assert f"cannot listen on 127.0.0.1:{url.port}" in taken.err
