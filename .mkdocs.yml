# Build with: mkdocs build --strict --config-file .mkdocs.yml
site_name: convexsvm
site_dir: .site
use_directory_urls: false # So that the built pages also open from the disk.

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another site.
  navigation_depth: 2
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
  - Learn:
      - index.md
      - learn/problems.md
      - learn/family.md
      - learn/derivations.md
      - learn/slack-or-hinge.md
      - learn/certificates.md
      - learn/lessons.md
      - learn/exercises.md
      - learn/teaching.md
      - learn/methods.md
      - learn/theory.md
  - Do:
      - do/estimators.md
      - do/tuning.md
      - do/constraints.md
      - do/audit.md
      - do/comparing.md
      - do/paths.md
      - do/what-if.md
      - do/features.md
      - do/plots.md
      - do/command-line.md
      - do/saving.md
      - do/dask.md
  - Look up:
      - reference/solvers.md
      - reference/losses.md
      - reference/crammer-singer.md
      - reference/softmax.md
      - reference/data-files.md
      - reference/rounding.md
      - reference/proof-format.md
      - reference/performance.md
      - API reference:
          - api/index.md
          - api/problems.md
          - api/losses.md
          - api/solving.md
          - api/analysis.md
          - api/what-if.md
          - api/estimators.md
          - api/files.md
          - api/teaching.md
          - api/plot.md
          - api/theory.md
          - api/errors.md
  - Develop:
      - architecture.md
      - develop/algorithms.md
