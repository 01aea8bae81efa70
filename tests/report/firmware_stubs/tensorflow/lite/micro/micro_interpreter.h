// The declarations of TFLite Micro that exported code uses.
#pragma once
#include <cstddef>
#include <cstdint>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor { union { char *raw; } data; };

namespace tflite {
struct Model;
const Model *GetModel(const void *data);
struct MicroOpResolver {};
struct MicroAllocator { static MicroAllocator *Create(uint8_t *arena, size_t bytes); };
struct MicroResourceVariables { static MicroResourceVariables *Create(MicroAllocator *allocator, int count); };

template <unsigned> struct MicroMutableOpResolver : MicroOpResolver {
  TfLiteStatus AddEthosU(), AddCallOnce(), AddVarHandle(), AddReadVariable(), AddAssignVariable();
};

struct MicroInterpreter {
  MicroInterpreter(const Model *, const MicroOpResolver &, uint8_t *arena, size_t bytes);
  MicroInterpreter(const Model *, const MicroOpResolver &, MicroAllocator *, MicroResourceVariables *);
  TfLiteStatus AllocateTensors(), Invoke(), Reset();
  TfLiteTensor *input(size_t), *output(size_t);
};
}
