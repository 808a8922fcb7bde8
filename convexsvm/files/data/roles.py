"""Which columns of a table are features, and which is the label."""

import numbers
from collections import Counter
from dataclasses import dataclass, field

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import tidy
from convexsvm.files.data.heading import Heading, name_key
from convexsvm.files.data.layout import Layout, feature_places
from convexsvm.files.data.request import ColumnName, Request, listed, quoted


class Columns:
    """The names of a table's columns. One that has none goes by its number, from 1."""

    def __init__(self, heading: Heading) -> None:
        self.heading = heading
        self.header = heading.names is not None
        given = [" ".join(tidy(name).split()) for name in heading.names or [""] * heading.width]
        self.unnamed = {place for place, name in enumerate(given) if not name}
        self.places: dict[str, int] = {}
        self.renamed: list[str] = []
        copies = Counter[str]()
        for place, name in enumerate(given):
            name = stem = name or (f"column {place + 1}" if self.header else str(place + 1))
            while name in self.places:  # Counting copies gives the same name wherever they stand.
                copies[stem] += 1
                name = f"{stem} ({copies[stem] + 1})"
            if name != stem:
                self.renamed.append(name)
            self.places[name] = place
        self.names = list(self.places)
        keys = list(map(name_key, self.names))
        counts = Counter(keys)
        self._similar = {each: place for place, each in enumerate(keys) if counts[each] == 1}

    def name(self, place: int) -> ColumnName:
        """What the user would call the column in an option."""
        return self.names[place] if self.header else place + 1

    def title(self, place: int) -> str:
        return f"column {quoted(self.names[place]) if self.header else place + 1}"

    def named(self, name: str) -> int | None:
        return self.places.get(name, self._similar.get(name_key(name)) if self.header else None)

    def find(self, name: object, option: str, request: Request) -> int:
        """The place of a column that an option gives by name or by number."""
        width = len(self.names)
        if isinstance(name, str):
            is_whole = name.removeprefix("-").isdecimal() and len(name) < 10
            place = self.places.get(name) if is_whole else self.named(name)
            if place is not None:
                return place
            name = int(name) if is_whole else name
        if isinstance(name, numbers.Integral) and 0 < abs(int(name)) <= width:
            return int(name) - 1 if int(name) > 0 else width + int(name)
        names = listed([quoted(each) for each in self.names], 20)
        raise InputError(
            f"It has no column {name!r} for {request.option(option)}. Give a number from 1 to "
            + (f"{width}, or one of: {names}." if self.header else f"{width}: it has no header.")
        )

    def find_all(self, option: str, request: Request) -> set[int]:
        names = getattr(request, option)
        if request.flags:  # On the command line, commas separate names unless they are in one.
            names = [
                part.strip()
                for name in map(str, names)
                for part in ([name] if self.named(name) is not None else name.split(","))
            ]
        return {self.find(name, option, request) for name in names}


@dataclass
class Roles:
    """Places in this file. The cells of the `categorical` are text, whatever they look like."""

    features: list[int]
    label: int | None
    categorical: set[int] = field(default_factory=set)
    weight: int | None = None

    @property
    def used(self) -> list[int]:
        return [place for place in (*self.features, self.label, self.weight) if place is not None]


def training_roles(columns: Columns, request: Request) -> Roles:
    """Decide which columns of a training table are features, and which is the label."""
    ignored = columns.find_all("ignore", request)
    weight = None
    if request.sample_weight is not None:
        weight = columns.find(request.sample_weight, "sample_weight", request)
        ignored.add(weight)
    if request.groups is not None:
        ignored.add(columns.find(request.groups, "groups", request))
    used = [place for place in range(len(columns.names)) if place not in ignored]
    label = columns.heading.label if columns.heading.label in used else None
    if request.label is not None:
        label = columns.find(request.label, "label", request)
    labelled = request.task != "one_class" or label is not None or bool(request.classes)
    if len(used) < 1 + labelled:
        raise InputError(
            f"Training needs {'a label and ' * labelled}a feature, but it has "
            f"{counted(len(used), 'column')} to use. If the cells were not split, use "
            f"{request.option('delimiter')} or "
            f"{request.option('format', 'libsvm')}."
        )
    if labelled:
        label = used[-1] if label is None else label
        if label in ignored:
            role = "the weights" if label == weight else "ignored"
            raise InputError(f"The label, {columns.title(label)}, cannot be {role} as well.")
        used.remove(label)
    if columns.renamed:
        names = listed([quoted(name) for name in columns.renamed])
        request.notes.append(f"The header repeats a name, so the later columns go by {names}.")
    nominal = columns.heading.nominal - ({label} if request.task == "regression" else set())
    return Roles(
        used, label, (columns.find_all("categorical", request) | nominal) - ignored, weight
    )


def matching_roles(columns: Columns, layout: Layout, request: Request) -> Roles:
    """The places of the training file's features, in its order, and of the label if it is there."""
    ignored = columns.find_all("ignore", request)
    label = None if request.label is None else columns.find(request.label, "label", request)
    match = _by_name if columns.header and layout.header else _by_place
    roles = match(columns, layout, label, ignored, request)
    encoded = {place for place, _ in layout.categories}
    pairs = zip(roles.features, feature_places(layout), strict=False)
    roles.categorical = {here for here, there in pairs if there in encoded}
    return roles


def _by_name(
    columns: Columns, layout: Layout, label: int | None, ignored: set[int], request: Request
) -> Roles:
    exact = {columns.places.get(name) for name in layout.columns}
    found = [
        place if name in columns.places or place not in exact else None
        for name, place in zip(layout.columns, map(columns.named, layout.columns), strict=True)
    ]
    features = []
    taken = {label, *ignored}
    for there in feature_places(layout):
        here = found[there]
        if here is None or here in taken:
            raise InputError(
                f"The model needs a column {quoted(layout.columns[there])}, which is not among the "
                f"features here: {listed([quoted(name) for name in columns.names], 20)}. To match "
                f"columns by their order, use {request.option('skip', 1)} to pass over the header."
            )
        features.append(here)
        taken.add(here)
    if label is None and layout.label is not None and found[layout.label] not in taken:
        label = found[layout.label]
    extra = sorted(set(range(len(columns.names))) - {label, *found, *ignored} - columns.unnamed)
    if extra:
        hint = (
            f" If one is the label, name it with {request.option('label')}."
            if label is None
            else ""
        )
        titles = listed([columns.title(place) for place in extra])
        request.notes.append(f"Left out {titles}, which the model does not use.{hint}")
    return Roles(features, label)


def _by_place(
    columns: Columns, layout: Layout, label: int | None, ignored: set[int], request: Request
) -> Roles:
    """Match a file that has all the training columns, or lacks the label or the ignored ones."""
    # Where training had no label column, one is imagined after the others.
    width = (len(layout.columns) or layout.n_features) + (layout.label is None)
    unlabelled = bool(layout.columns) and layout.label is None
    label_there = width - 1 if layout.label is None else layout.label
    unused = {label_there, *layout.ignored}
    here = [place for place in range(len(columns.names)) if place != label and place not in ignored]
    omissions = [set(), {label_there}, set(layout.ignored), unused]
    fitting = {
        frozenset(omitted)
        for omitted in omissions
        if width - len(omitted) == len(here)
        and (label_there in omitted or (label is None and not unlabelled))
    }
    if len(fitting) > 1 and ignored:
        fitting = {omitted for omitted in fitting if label_there in omitted}
    if not fitting:
        needed = width - len(unused)
        with_label = f", or {needed + 1} with the label."
        if unlabelled:
            with_label = f". Name a label column with {request.option('label')}."
        raise InputError(
            f"It has {counted(len(here), 'column')} to match by their order, but the model needs "
            f"{needed}{with_label} Leave out others with {request.option('ignore')}."
        )
    if len(fitting) > 1:
        raise InputError(
            "It has one column fewer than the training file, and no names to tell whether that is "
            f"the label or the ignored one. Name the label with {request.option('label')}, or the "
            f"column to leave out with {request.option('ignore')}."
        )
    omitted = fitting.pop()
    there = [place for place in range(width) if place not in omitted]
    places = dict(zip(there, here, strict=True))
    if layout.header or columns.header:
        request.notes.append("Columns were matched by their order, since one side has no names.")
    features = [places[place] for place in there if place not in unused]
    return Roles(features, places.get(label_there, label))
