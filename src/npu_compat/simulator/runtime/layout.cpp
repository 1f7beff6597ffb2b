// The older single-operator interface, through which torch_npu changes a tensor's layout.
#include "tensor.h"

namespace sim {

constexpr int kNCHW = 0, kND = 2, kFractalNZ = 29, kNCDHW = 30;

struct Description {
  int type;
  Dims logical_shape, shape;
  int format;

  bool is_modelled() const {
    return format == kNCHW || format == kND || format == kNCDHW || format == kFractalNZ;
  }

  // Where the index'th logical element is stored. FRACTAL_NZ cuts each matrix into padded tiles,
  // and stores them column by column.
  int64_t position(int64_t index) const {
    if (format != kFractalNZ) return index;
    auto last = shape.rbegin();
    int64_t tile_width = last[0], padded_rows = last[1] * last[2], tile_columns = last[3];
    int64_t columns = logical_shape.back();
    int64_t rows = logical_shape.size() > 1 ? logical_shape.rbegin()[1] : 1;
    int64_t column = index % columns, row = index / columns % rows, matrix = index / columns / rows;
    int64_t tile_column = matrix * tile_columns + column / tile_width;
    return (tile_column * padded_rows + row) * tile_width + column % tile_width;
  }
};

struct Buffer {
  char* data;
};

extern "C" {

SUCCEEDS(aclSetTensorDescName)
SUCCEEDS(aclSetTensorPlaceMent)
SUCCEEDS(aclopDestroyAttr)
SUCCEEDS(aclopSetAttrBool)
SUCCEEDS(aclopSetAttrDataType)
SUCCEEDS(aclopSetAttrFloat)
SUCCEEDS(aclopSetAttrInt)
SUCCEEDS(aclopSetAttrListInt)
SUCCEEDS(aclopSetAttrString)

void* aclopCreateAttr() { return &mutex; }  // Attributes are ignored; any address will do.

Description* aclCreateTensorDesc(int type, int rank, const int64_t* dims, int format) {
  return new Description{type, Dims(dims, dims + rank), Dims(dims, dims + rank), format};
}
void aclDestroyTensorDesc(Description* it) { delete it; }

int aclGetTensorDescType(Description* it) { return it->type; }
int aclGetTensorDescFormat(Description* it) { return it->format; }
size_t aclGetTensorDescNumDims(Description* it) { return it->shape.size(); }

int aclGetTensorDescDimV2(Description* it, size_t axis, int64_t* size) {
  *size = it->shape.at(axis);
  return kOk;
}

int aclSetTensorFormat(Description* it, int format) {
  it->format = format;
  return kOk;
}

int aclSetTensorShape(Description* it, int rank, const int64_t* dims) {
  it->shape.assign(dims, dims + rank);
  return kOk;
}

Buffer* aclCreateDataBuffer(char* data) { return new Buffer{data}; }
int aclDestroyDataBuffer(Buffer* buffer) { return delete buffer, kOk; }

int aclopCompileAndExecute(const char* name, int, Description** inputs, Buffer** input_data, int,
                           Description** outputs, Buffer** output_data) {
  bool casts = !strcmp(name, "Identity") || !strcmp(name, "TransData");
  if (!casts || !inputs[0]->is_modelled() || !outputs[0]->is_modelled()) {
    fprintf(stderr, "[simulator] operator %s is not modelled\n", name);
    return kUnsupported;
  }
  return enqueue([from = *inputs[0], to = *outputs[0], source = input_data[0]->data,
                  destination = output_data[0]->data] {
    count("layout_casts");
    size_t size = width(from.type);
    char *origin = reach(source), *target = reach(destination);
    for (int64_t i = 0, end = product(from.logical_shape); i < end; ++i) {
      memcpy(target + to.position(i) * size, origin + from.position(i) * size, size);
    }
  });
}

}  // extern "C"
}  // namespace sim
