# Whole jobs, under the conditions that each folder is named for.
foreach(folder faults gpus ib install network planning plugins pytorch settings slurm trace)
  add_subdirectory(${folder})
endforeach()
