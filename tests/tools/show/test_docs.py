"""The pages that teach the algorithms say what the code does."""

import re
import subprocess
import sys

from harness import BUILD
from schedule_harness import ROOT, StudyTest, halving_doubling

DOCS = ROOT / "docs"


class DocsTest(StudyTest):
    def test_the_pictures_are_current(self):
        script = ROOT / "tools" / "draw_pictures.py"
        subprocess.run([sys.executable, script, "--tutti", BUILD / "bin" / "tutti", "--into", self.folder], check=True)
        drawn = list(self.folder.iterdir())
        self.assertGreaterEqual(len(drawn), 7)
        for picture in drawn:
            stored = (DOCS / "pictures" / picture.name).read_text()
            self.assertTrue(picture.read_text() == stored, f"{picture.name} is out of date: run {script}")

    def test_the_links_lead_somewhere(self):
        for page in (ROOT / "README.md", *DOCS.glob("*.md")):
            for link, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", page.read_text()):
                target = page.parent / link if link else page
                self.assertTrue(target.exists(), f"{page.name} links to {link}")
                if anchor:
                    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                    self.assertIn(anchor, [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page)

    def test_the_sample_schedule_is_right(self):
        sample = re.search(r"```json\n(.*?)```", (DOCS / "schedules.md").read_text(), re.DOTALL)[1]
        self.assertIn("is a correct AllReduce", self.succeeds("tutti verify", self.save(sample.encode())))

    def test_the_table_of_costs_is_right(self):
        n = 16
        ring = 2 * (n - 1) / n
        for flags, hops, sent in [
            ("all_reduce --ranks 16 --algo ring", 2 * (n - 1), ring),
            ("all_reduce --ranks 16 --algo tree", 2 * 4, 3),
            ("all_reduce --ranks 16 --algo tree --nodes 4", 2 * (2 + 4 - 1), 4),
            ("all_reduce --ranks 16 --algo oneshot", 1, n - 1),
            ("all_reduce --ranks 16 --algo twoshot", 2, ring),
            (f"--file {self.save(halving_doubling(n))}", n, ring),
        ]:
            with self.subTest(flags):
                self.assertRegex(
                    self.succeeds(f"tutti show {flags}"), rf"\n{hops} steps? and .*\({sent:g} x the buffer"
                )
