description: NVIDIA Nsight Systems; needs nsys where the job runs
wrap:
  - sh
  - -c
  - |
    trap : INT TERM  # nsys gets these too, and needs time to write its report

    # nsys records its variables in the report, and only newer ones can be told not to. So it gets those
    # that it needs, and the job reads the others from a private file.
    needed= others= discard=
    for name in $(env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'); do
      case $name in
        PATH|HOME|USER|TMPDIR|LANG|LC_*|LD_*|CUDA_*|NVIDIA_*|NSYS_*|NVTX_*|BPFKIT_RUN) needed="$needed $name";;
        *) others="$others $name";;
      esac
    done
    saved=$(mktemp) || exit
    (unset $needed; export -p) > "$saved"
    unset $others
    nsys profile --help 2>&1 | grep -q -e --discard-environment && discard=--discard-environment=true

    # The default of --capture-range-end ends the job along with the capture.
    nsys profile $discard --force-overwrite=true --trace=cuda,nvtx --capture-range=cudaProfilerApi \
      --capture-range-end=stop --export=sqlite --output="$0" \
      sh -c '. "$0"; rm -f "$0"; exec "$@"' "$saved" "$@"
    code=$?
    rm -f "$saved"

    # NCCL's message sizes are in blobs, which only `nsys export` includes. An nsys that is too
    # old for them refuses the flag, and the export of `nsys profile` stays.
    nsys export --type=sqlite --include-blobs=true --force-overwrite=true --output="$0.sqlite" "$0.nsys-rep"
    exit $code
  - "{out}/rank{rank}"
hook: cuda
