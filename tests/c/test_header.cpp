/* The public header works from C++, after windows.h, against the shared library. */
#ifdef _WIN32
#include <windows.h>
#endif

#include <cstring>

#include "weightmap.h"

int main(int argc, char **argv)
{
    wm_model *model = nullptr;
    if (argc != 2 || wm_model_open(argv[1], nullptr, &model, nullptr) != WM_STATUS_OK) {
        return 1;
    }
    bool right = std::strcmp(wm_model_format(model), "safetensors") == 0 &&
                 std::strcmp(wm_version(), WEIGHTMAP_VERSION) == 0;
    wm_model_release(model);
    return right ? 0 : 1;
}
