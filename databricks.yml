# Written by coldtier: edits are overwritten.
bundle:
  name: coldtier
include:
  - jobs/*.job.yml
sync:
  paths:
    - databricks.yml
targets:
  default:
    default: true
    workspace:
      root_path: /Workspace/coldtier/coldtier/default/bundle
