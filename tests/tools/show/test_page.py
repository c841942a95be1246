"""The page of `tutti show --html`, used with mouse and keyboard in a real browser."""

import json
import os
import shutil
import time
import unittest

from schedule_harness import TWO_LEVELS, WRONG, StudyTest, halving_doubling, steps_of

try:
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service
    from selenium.webdriver.common.by import By
    from selenium.webdriver.common.keys import Keys
    from selenium.webdriver.support.wait import WebDriverWait
except ImportError:
    webdriver = None

TIMEOUT_SECONDS = 120
CHROMEDRIVER = shutil.which("chromedriver")
# Ubuntu's Chromium is a snap, which cannot read the tests' files.
HAS_BROWSER = webdriver and CHROMEDRIVER and not shutil.which("chromium.chromedriver")


def start_browser():
    """Starts a headless Chromium that can resolve no host, and that logs its errors and its requests."""
    os.environ["no_proxy"] = "localhost,127.0.0.1"  # Selenium reaches the driver over loopback.
    options = webdriver.ChromeOptions()
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1200,900"]
    flags += ["--remote-debugging-pipe", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE", "performance": "ALL"})
    # Given the driver's path, Selenium does not try to download one.
    return webdriver.Chrome(service=Service(CHROMEDRIVER), options=options)


@unittest.skipUnless(HAS_BROWSER, "needs Chromium (not as a snap), chromedriver and Selenium")
class PageTest(StudyTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(start_browser())

    def open(self, flags):
        page = self.folder / "page.html"
        self.succeeds(f"tutti show {flags} --html", page)
        self.browser.get(page.as_uri())

    def tearDown(self):
        """Expects that the page raised no error and requested no other file."""
        errors = self.browser.get_log("browser")
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        urls = {each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"}
        self.assertEqual(errors, [])
        self.assertEqual(urls - {"data:,"}, {(self.folder / "page.html").as_uri()})

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        return self.browser.execute_script(script, selector)

    def click(self, selector, times=1):
        """Sends the clicks as one sequence, so that little time passes between them."""
        element = self.browser.find_element(By.CSS_SELECTOR, selector)
        actions = webdriver.ActionChains(self.browser, duration=0).move_to_element(element)
        for _ in range(times):
            actions.click()
        actions.perform()

    def press(self, key):
        webdriver.ActionChains(self.browser).send_keys(key).perform()

    def position(self):
        return self.texts("#position")[0]

    def test_stepping_shows_what_each_buffer_and_message_holds(self):
        self.open("all_reduce --ranks 4")
        inputs = [f"chunk {chunk} of rank {rank}" for rank in range(4) for chunk in range(4)]
        sums = [f"chunk {chunk} of ranks 0-3" for chunk in range(4)]
        self.assertEqual(self.texts(".input title"), inputs)
        self.assertEqual(self.texts(".output title"), ["nothing yet"] * 16)
        self.click("#forward", times=3)
        self.assertEqual(self.position(), "Step 3 of 6")
        owned = [sums[chunk] if chunk == rank else "nothing yet" for rank in range(4) for chunk in range(4)]
        self.assertEqual(self.texts(".output title"), owned)
        self.assertEqual(self.texts(".message title")[0], "chunk 1 of ranks 0, 2-3")
        self.assertEqual(self.texts("#rows td")[:5], ["0", "1", "1", "ranks 0, 2-3", "adds, keeps, passes on"])
        for _ in range(5):
            self.press(Keys.ARROW_RIGHT)
        self.assertEqual((self.position(), self.texts(".output title")), ("Step 6 of 6", sums * 4))
        self.click("#back")
        self.assertEqual(self.texts(".output title").count("nothing yet"), 4)
        self.click("#slider")
        self.assertEqual(self.texts(".output title"), owned)

    def test_it_pauses_and_plays_to_the_end(self):
        self.open("all_gather --ranks 4")
        self.click("#play", times=2)
        paused = self.position()
        time.sleep(1.6)
        self.assertEqual(self.position(), paused)
        self.click("#play")
        WebDriverWait(self.browser, TIMEOUT_SECONDS).until(lambda _: self.position() == "Step 3 of 3")
        self.assertEqual(self.texts("#play"), ["Play"])
        self.assertEqual(self.texts(".output title"), [f"chunk {rank} of rank {rank}" for rank in range(4)] * 4)

    def test_only_the_root_has_a_rooted_buffer(self):
        self.open("scatter --ranks 3 --root 1")
        self.press(Keys.ARROW_RIGHT)
        for buffer in ("input", "output"):
            self.assertEqual(self.texts(f".{buffer} title"), [f"chunk {chunk} of rank 1" for chunk in range(3)])

    def test_a_range_is_one_row_and_scratch_and_hand_overs_are_shown(self):
        self.open(f"--file {TWO_LEVELS}")
        self.assertEqual(self.texts(".scratch title"), ["nothing yet"] * 12)
        self.press(Keys.ARROW_RIGHT)
        self.assertEqual(self.texts("#rows td")[:4], ["0", "1", "2-3", "rank 0"])
        self.assertEqual(self.texts(".message title")[:2], ["chunk 2 of rank 0", "chunk 3 of rank 0"])
        self.assertEqual(
            self.texts(".scratch title"), [f"chunk {n} of ranks {node}" for node in ("0-2", "3-5") for n in range(6)]
        )
        self.assertEqual(self.texts("#rows td").count("another lane"), 6)

    def test_it_shows_the_verifiers_error_and_keeps_a_name_as_text(self):
        name = '</script><!--<img src="x" onerror="document.title=1">'
        document = {**halving_doubling(2), "name": name}
        steps_of(document, 0).pop(0)
        page = self.folder / "page.html"
        self.fails(WRONG, "is wrong", "tutti show --html", page, "--file", self.save(document))
        self.browser.get(page.as_uri())
        self.assertEqual(self.texts("h1"), [f"{name}: AllReduce on 2 ranks"])
        self.assertIn("This schedule is wrong. Rank 1", self.texts("#error:not([hidden])")[0])
