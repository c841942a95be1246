"""The page of `tutti show --html`, used with mouse and keyboard in a real browser."""

import tempfile
import time
import unittest

from browser import Browser, find_browser
from schedule_harness import WRONG, StudyTest, halving_doubling, steps_of


@unittest.skipUnless(find_browser(), "needs Chromium or Chrome, and not as a snap")
class PageTest(StudyTest):
    @classmethod
    def setUpClass(cls):
        profile = cls.enterClassContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        cls.browser = cls.enterClassContext(Browser(profile))

    def open(self, flags):
        page = self.folder / "page.html"
        self.succeeds(f"tutti show {flags} --html", page)
        self.browser.open(page)

    def tearDown(self):
        self.assertEqual(self.browser.seen("Runtime.exceptionThrown"), [])
        asked = {event["request"]["url"] for event in self.browser.seen("Network.requestWillBeSent")}
        self.assertEqual(asked - {"data:,"}, {(self.folder / "page.html").as_uri()})

    def position(self):
        return self.browser.texts("#position")[0]

    def test_stepping_shows_what_each_buffer_and_message_holds(self):
        self.open("all_reduce --ranks 4")
        inputs = [f"chunk {chunk} of rank {rank}" for rank in range(4) for chunk in range(4)]
        sums = [f"chunk {chunk} of ranks 0-3" for chunk in range(4)]
        self.assertEqual(self.browser.texts(".input title"), inputs)
        self.assertEqual(self.browser.texts(".output title"), ["nothing yet"] * 16)
        for _ in range(3):
            self.browser.click("#forward")
        self.assertEqual(self.position(), "Step 3 of 6")
        owned = [sums[chunk] if chunk == rank else "nothing yet" for rank in range(4) for chunk in range(4)]
        self.assertEqual(self.browser.texts(".output title"), owned)
        self.assertEqual(self.browser.texts(".message title")[0], "chunk 1 of ranks 0, 2-3")
        self.assertEqual(self.browser.texts("#rows td")[:5], ["0", "1", "1", "ranks 0, 2-3", "adds, keeps, passes on"])
        for _ in range(5):
            self.browser.press("ArrowRight")
        self.assertEqual((self.position(), self.browser.texts(".output title")), ("Step 6 of 6", sums * 4))
        self.browser.click("#back")
        self.assertEqual(self.browser.texts(".output title").count("nothing yet"), 4)
        self.browser.click("#slider")
        self.assertEqual(self.browser.texts(".output title"), owned)

    def test_it_pauses_and_plays_to_the_end(self):
        self.open("all_gather --ranks 4")
        self.browser.click("#play")
        self.browser.click("#play")
        paused = self.position()
        time.sleep(1.6)
        self.assertEqual(self.position(), paused)
        self.browser.click("#play")
        self.browser.wait_for("byId('position').textContent === 'Step 3 of 3'")
        self.assertEqual(self.browser.texts("#play"), ["Play"])
        self.assertEqual(self.browser.texts(".output title"), [f"chunk {rank} of rank {rank}" for rank in range(4)] * 4)

    def test_only_the_root_has_a_rooted_buffer(self):
        self.open("scatter --ranks 3 --root 1")
        self.browser.press("ArrowRight")
        for buffer in ("input", "output"):
            self.assertEqual(self.browser.texts(f".{buffer} title"), [f"chunk {chunk} of rank 1" for chunk in range(3)])

    def test_it_shows_a_flaw_and_keeps_a_name_as_text(self):
        name = '</script><!--<img src="x" onerror="document.title=1">'
        document = {**halving_doubling(2), "name": name}
        steps_of(document, 0).pop(0)
        page = self.folder / "page.html"
        self.fails(WRONG, "is wrong", "tutti show --html", page, "--file", self.save(document))
        self.browser.open(page)
        self.assertEqual(self.browser.texts("h1"), [f"{name}: AllReduce on 2 ranks"])
        self.assertIn("This schedule is wrong. Rank 1", self.browser.texts("#flaw:not([hidden])")[0])
