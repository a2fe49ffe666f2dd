# Proteins from RNA, with intervals that hold in each cell type.
model: models/proteins

fit:
  input: pbmc.h5ad
  target: ["protein:CD4", CD8a]    # "protein:*" is all of them; a prefix is needed only where a gene has the same name
  calibrate_by: cell_type          # the reference's labels; new cells need none
  split_by: donor                  # calibrate on donors that training never saw

predict:
  input: new.h5ad
  calls: true                      # adds CD4_call and CD8a_call: positive, negative or uncertain
  output: out/new.h5ad             # a copy of the input, with the results in obsm["cqr"]

evaluate:
  input: new.h5ad
  output: out/cells
