- id: xlapatch-lint
  name: xlapatch lint
  description: Check manifest.yaml and its patch files.
  entry: xlapatch lint
  language: python
  # A patch file can have any name, and deleting one is a mistake too.
  always_run: true
  pass_filenames: false
