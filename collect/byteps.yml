description: BytePS's communication timeline, in one folder for each local rank
env:
  BYTEPS_TRACE_ON: "1"
  BYTEPS_TRACE_START_STEP: "{first_step}"
  BYTEPS_TRACE_END_STEP: "{last_step}"
  BYTEPS_TRACE_DIR: "{out}"
