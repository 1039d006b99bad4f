---
argument_specs:
  main:
    short_description: Undo all of the caller's conditions. The limit roles share its tasks.
    options:
      conditions_force:
        type: bool
        default: false
        description: Undo other people's conditions too.
