"""Finds the texts that are marked for translation, and keeps the Chinese catalogue in step.

Babel does the reading and the compiling, so no gettext program is needed.
"""

import ast
import io

from babel.messages import Catalog, extract, mofile, pofile
from django.utils.translation import templatize

from tests.installation import PROJECT

SOURCE = PROJECT / "agentops/locale/zh_Hans/LC_MESSAGES/django.po"
COMPILED = SOURCE.with_suffix(".mo")
# Which arguments of each function are texts, and which is their context.
KEYWORDS = {
    **dict.fromkeys(["_", "gettext", "gettext_lazy"]),
    **dict.fromkeys(["ngettext", "ngettext_lazy"], (1, 2)),
    **dict.fromkeys(["pgettext", "pgettext_lazy"], ((1, "c"), 2)),
    **dict.fromkeys(["npgettext", "npgettext_lazy"], ((1, "c"), 2, 3)),
}


def marked():
    """A catalogue of every text that needs a translation, each with the files that use it."""
    catalogue = Catalog(locale="zh_Hans", project="AgentOps", fuzzy=False)
    paths = [path for top in ("agentops", "approvals", "audit") for path in _under(top, "*.py")]
    for path in [*paths, *_under("templates", "*.*")]:
        place = [(str(path.relative_to(PROJECT)), None)]
        for text, context, comments in _texts_in(path):
            catalogue.add(text, context=context, locations=place, auto_comments=comments)
    return catalogue


def translations():
    with SOURCE.open("rb") as file:
        return pofile.read_po(file)


def compiled(catalogue):
    output = io.BytesIO()
    mofile.write_mo(output, catalogue)
    return output.getvalue()


def update():
    """Add the new texts to the catalogue, drop the unused ones, and compile it."""
    catalogue = translations()
    catalogue.update(marked(), no_fuzzy_matching=True, update_creation_date=False)
    save(catalogue)
    return [message for message in catalogue if not is_translated(message)]


def save(catalogue):
    with SOURCE.open("wb") as file:
        pofile.write_po(file, catalogue, width=None, ignore_obsolete=True, sort_by_file=True)
    COMPILED.write_bytes(compiled(translations()))


def is_translated(message):
    return all(message.string if message.pluralizable else [message.string]) and not message.fuzzy


def _under(folder, pattern):
    return sorted((PROJECT / folder).rglob(pattern))


def _texts_in(path):
    source = path.read_text("utf-8")
    if path.suffix != ".py":
        # What this makes of a template is not valid Python, but each call in it is.
        source = "\n".join(line.strip() for line in templatize(source).splitlines())
    elif "(Wording):" in source:
        yield from ((text, None, []) for text in _wordings_in(source))
    if path.suffix != ".py" or "gettext" in source:
        found = extract.extract("python", io.BytesIO(source.encode()), KEYWORDS, ["Translators:"])
        yield from ((text, context, comments) for _, text, comments, context in found)


def _wordings_in(source):
    """Every member of a `Wording` is translated, without a mark of its own."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and "Wording" in map(ast.unparse, node.bases):
            members = [each.value for each in node.body if isinstance(each, ast.Assign)]
            yield from map(ast.literal_eval, members)
