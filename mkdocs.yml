site_name: refexp-partitions
strict: true
use_directory_urls: false  # so that the built site also opens from the disk
hooks: [scripts/site_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
extra_css: [site.css]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false}
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: index.md
  - quickstart.md
  - Tutorials:
      - tutorials/read-a-result.md
      - tutorials/reproduce-the-paper.md
      - tutorials/question-a-vlm.md
      - tutorials/make-training-data.md
  - How to:
      - how-to/describe.md
      - how-to/demo.md
      - how-to/questions.md
      - how-to/data.md
      - how-to/check.md
      - how-to/analyze.md
      - how-to/conditions.md
      - how-to/vlm.md
      - how-to/own-model.md
      - how-to/train.md
      - how-to/partitions.md
      - how-to/generate.md
      - how-to/training-data.md
      - how-to/score.md
      - how-to/people.md
      - how-to/hardware.md
      - how-to/hub.md
  - Concepts:
      - concepts/model.md
      - concepts/methods.md
      - concepts/vlm.md
      - concepts/statistics.md
      - concepts/scores.md
      - concepts/decoding.md
      - concepts/glossary.md
  - Results:
      - results/paper.md
      - results/scene.md
      - results/methods.md
      - results/expressions.md
      - results/speed.md
      - Model cards:
          - bundled: cards/bundled.md
          - bundled-small: cards/bundled-small.md
          - bundled-listener: cards/bundled-listener.md
  - Reference:
      - Commands: reference/commands.md
      - Python names: reference/python.md
      - Files and flags: reference/files.md
      - reference/folders.md
      - reference/data-formats.md
      - reference/models.md
      - reference/limits.md
      - changelog.md
  - Development:
      - contributing.md
      - architecture.md
