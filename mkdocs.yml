site_name: skshap
theme: readthedocs
strict: true
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            inherited_members: [summarize, top_interactions, importances, interaction_importances, save, load]
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - switching.md
  - models.md
  - explanations.md
  - summaries.md
  - pipelines.md
  - partial-dependence.md
  - serving.md
  - gpu.md
  - large-jobs.md
  - method.md
  - benchmarks.md
  - api.md
  - architecture.md
