description: NVIDIA Nsight Systems; needs nsys where the job runs
wrap:
  # NCCL's message sizes are in blobs, which only `nsys export` includes. An nsys that is too
  # old for them refuses the flag, and the export of `nsys profile` stays.
  - sh
  - -c
  - |
    trap : INT TERM  # nsys gets these too, and needs time to write its report
    "$@"
    code=$?
    nsys export --type=sqlite --include-blobs=true --force-overwrite=true --output="$0.sqlite" "$0.nsys-rep"
    exit $code
  - "{out}/rank{rank}"
  - nsys
  - profile
  - --force-overwrite=true
  - --trace=cuda,nvtx
  - --capture-range=cudaProfilerApi
  - --capture-range-end=stop  # the default ends the job along with the capture
  - --export=sqlite
  - --output={out}/rank{rank}
hook: cuda
