
import json, os, time
import bpfkit

with open(f"{os.environ['BPFKIT_OUT']}/variables.json", "w") as file:
    json.dump(sorted(os.environ), file)
for step in bpfkit.steps(range(8), samples=4):
    time.sleep(0.002)
print("done")
