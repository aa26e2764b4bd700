"""A sample operator table for `ops`."""

OPERATOR_TABLE = """\
# High Level Operations Status
|    | Operations | Input Variations | Converted | Removed | Fallback | Completed | Score |
|---:|:--|--:|--:|--:|--:|:--|--:|
|  0 | aten._softmax.default | 1 | 1 | 0 | 0 | ✅ | 1 |
|  1 | aten.cat.default | 1 | 0 | 0 | 0 | ✘ | 0 |
|  2 | aten.embedding.default | 2 | 0 | 0 | 0 | ✘ | 0 |
***
### aten._softmax.default
|    | ATen Input Variations | Status | Isolated | PCC | Host |
|---:|:--|:--|:--|--:|--:|
|  0 | Tensor<[3, 20]> self = ?,<br>int dim = -1,<br>bool half_to_float = False | Done | Done | 0.9996 | 0 |
### aten.cat.default
|    | ATen Input Variations | Status | Isolated | PCC | Host |
|---:|:--|:--|:--|--:|--:|
|  0 | List[Tensor] tensors = [<[1, 4]>, <[2, 4]>] | None | Unknown | N/A | N/A |
### aten.embedding.default
|    | ATen Input Variations | Status | Isolated | PCC | Host |
|---:|:--|:--|:--|--:|--:|
|  0 | Tensor<[3, 8]> weight = ?,<br>Tensor<[2, 50]> indices = ? | None | Fallback | 1 | -1 |
|  1 | Tensor<[1, 8]> weight = ?,<br>Tensor<[]> indices = ? | None | Fallback | 1 | -1 |
"""
