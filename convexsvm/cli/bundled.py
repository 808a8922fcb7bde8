"""The data sets that come with scikit-learn, by name."""

import io

DATASETS = ("breast-cancer", "iris", "wine", "digits")


def as_table(name: str) -> io.StringIO:
    """The data as an open CSV file, so that every option of the reader applies to them."""
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
    frame = data.data.assign(**{"class": data.target_names[data.target]})
    file = io.StringIO(frame.to_csv(index=False))
    file.name = name
    return file
