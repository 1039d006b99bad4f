description: NVIDIA Nsight Systems; needs nsys where the job runs
wrap:
  - nsys
  - profile
  - --force-overwrite=true
  - --trace=cuda,nvtx
  - --capture-range=cudaProfilerApi
  - --capture-range-end=stop  # the default ends the job along with the capture
  - --export=sqlite
  - --output={out}/rank{rank}
hook: cuda
