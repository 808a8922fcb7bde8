# Build with: mkdocs build --strict --config-file .mkdocs.yml
site_name: convexsvm
site_dir: .site
use_directory_urls: false # So that the built pages also open from the disk.

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
  navigation_depth: 3
extra_css: [style.css]
hooks: [docs/mathml.py]
exclude_docs: |
  *.py
  __pycache__/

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
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: math
          format: !!python/name:pymdownx.superfences.fence_div_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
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
  - Solve:
      - index.md
      - certificates.md
      - constraints.md
      - solvers.md
      - what-if.md
  - Apply:
      - estimators.md
      - command-line.md
      - saving.md
      - dask.md
  - Learn and teach:
      - derivations.md
      - slack-or-hinge.md
      - teaching.md
      - exercises.md
  - Look up:
      - api.md
      - performance.md
      - architecture.md
      - rounding.md
      - proof-format.md
