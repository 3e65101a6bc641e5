site_name: pyro_tprior
theme: readthedocs
nav:
  - index.md
  - pricing.md
  - forecast.md
  - stress-test.md
  - anomalies.md
  - imputation.md
  - synthetic.md
  - rules.md
  - priors.md
  - model.md
  - data.md
  - files.md
  - extending.md
  - faster-svi.md
  - heavy-guides.md
  - kl.md
  - paper.md
  - results.md
  - speed.md
  - scaling.md
  - run-folder.md
  - cli.md
  - api.md
  - contributing.md
markdown_extensions:
  - mkdocs-click
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            members_order: source
validation:
  anchors: warn
  omitted_files: warn
