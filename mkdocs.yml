site_name: rlpipe
site_description: Atari reinforcement learning for researchers with a preprocessing idea
site_dir: build/site
strict: true
exclude_docs: "/*.py"
hooks: [docs/hooks.py]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # so that a reader's browser asks no other host for anything
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search

nav:
  - Overview: index.md
  - Start:
      - start/install.md
      - start/first-run.md
      - start/first-preprocessor.md
      - start/first-verdict.md
  - How to:
      - how-to/preprocessors.md
      - how-to/kinds.md
      - how-to/memory-and-time.md
      - how-to/other-plugins.md
      - how-to/design-a-study.md
      - how-to/experiments.md
      - how-to/evaluate.md
      - how-to/diagnose.md
      - how-to/figures.md
      - how-to/other-results.md
      - how-to/resume.md
      - how-to/later.md
      - how-to/gpu-and-cluster.md
      - how-to/python.md
      - how-to/any-loop.md
      - how-to/migrate.md
      - how-to/troubleshoot.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/presets.md
      - reference/environments.md
      - reference/learners.md
      - reference/built-ins.md
      - reference/api.md
      - reference/run-folder.md
      - reference/reports.md
      - reference/sources.md
      - reference/glossary.md
  - Explanation:
      - explanation/observation.md
      - explanation/protocols.md
      - explanation/verdict.md
      - explanation/resume.md
      - explanation/architecture.md
  - Evidence:
      - evidence/atlas.md
      - evidence/scores.md
      - evidence/speed.md
      - evidence/calibration.md
      - evidence/tested.md
