# Build with: mkdocs build --strict --config-file .mkdocs.yml
site_name: convexsvm
site_dir: .site
use_directory_urls: false # So that the built pages also open from the disk.

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
  navigation_depth: 2
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: "#"
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Getting started: index.md
  - Solving:
      - problems.md
      - derivations.md
      - certificates.md
      - solvers.md
      - comparing.md
      - losses.md
      - features.md
      - softmax.md
      - paths.md
  - In practice:
      - estimators.md
      - audit.md
      - command-line.md
      - data-files.md
      - saving.md
      - dask.md
      - performance.md
  - Teaching:
      - lessons.md
      - teaching.md
      - plots.md
      - theory.md
  - API reference:
      - api/index.md
      - api/problems.md
      - api/losses.md
      - api/solving.md
      - api/analysis.md
      - api/estimators.md
      - api/files.md
      - api/teaching.md
      - api/plot.md
      - api/theory.md
      - api/errors.md
  - Development:
      - architecture.md
