# Written by coldtier: edits are overwritten.
bundle:
  name: coldtier
include:
  - jobs/*.job.yml
targets:
  default:
    default: true
