description: Horovod's timeline, which rank 0 writes for all ranks and for the whole run
env:
  HOROVOD_TIMELINE: "{out}/horovod.timeline.json"
  HOROVOD_TIMELINE_MARK_CYCLES: "1"
