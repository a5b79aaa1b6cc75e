"""Brings into the site the files that pages link to elsewhere in the repository, such as figures and examples.

So one link serves both the site and a reader of the plain Markdown. A link to a missing file still fails the build.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page in files.documentation_pages():
        bring_in_links(page, files, config)
    return files


def bring_in_links(page: File, files: Files, config: MkDocsConfig) -> None:
    docs = Path(config.docs_dir)
    folder = (docs / page.src_uri).parent

    def new_link(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        if target.is_relative_to(docs) or not target.is_file():
            return link[0]
        place = Path("repository", target.relative_to(docs.parent)).as_posix()
        if not files.get_file_from_path(place):
            files.append(File.generated(config, place, abs_src_path=str(target)))
        return Path(os.path.relpath(docs / place, folder)).as_posix()

    page.content_string = UPWARD_LINK.sub(new_link, page.content_string)
