/* The Windows half of the stand-in cl.exe and lib.exe. Wine can start a Linux program but not wait
   for it, so the request goes to cl.py in a file, and two streams and a status come back in others. */
#include <windows.h>
#include <fcntl.h>
#include <io.h>
#include <stdio.h>

#define FOLDER "C:\\stand-in"
#define PATIENCE_MS 120000

static void put(FILE *request, const wchar_t *text) {
    static char utf8[1 << 17];
    int size = WideCharToMultiByte(CP_UTF8, 0, text ? text : L"", -1, utf8, sizeof utf8, 0, 0);
    fwrite(utf8, 1, size, request);
}

static void relay(const char *request, const char *extension, FILE *to) {
    char name[MAX_PATH], bytes[1 << 16];
    sprintf(name, "%s.%s", request, extension);
    FILE *from = fopen(name, "rb");
    _setmode(_fileno(to), _O_BINARY);
    for (size_t size; (size = fread(bytes, 1, sizeof bytes, from));) fwrite(bytes, 1, size, to);
    fclose(from);
    remove(name);
}

int wmain(int argc, wchar_t **argv) {
    char request[100], answer[MAX_PATH], command[MAX_PATH];
    wchar_t program[4096], folder[4096], long_temp[4096] = L"";
    sprintf(request, FOLDER "\\%lu-%llu", GetCurrentProcessId(), GetTickCount64());
    GetModuleFileNameW(0, program, 4096);
    GetCurrentDirectoryW(4096, folder);
    FILE *file = fopen(request, "wb");
    put(file, program);
    put(file, folder);
    put(file, _wgetenv(L"INCLUDE"));
    GetLongPathNameW(_wgetenv(L"TEMP"), long_temp, 4096);
    put(file, _wgetenv(L"TEMP"));
    put(file, long_temp);
    for (int i = 1; i < argc; i++) put(file, argv[i]);
    fclose(file);

    STARTUPINFOA startup = {sizeof startup};
    PROCESS_INFORMATION process;
    sprintf(command, "python3 -IS cl.py %s", strrchr(request, '\\') + 1);
    if (!CreateProcessA("Z:\\usr\\bin\\python3", command, 0, 0, 0, DETACHED_PROCESS, 0, FOLDER, &startup, &process)) {
        fputs("stand-in: cannot start python3\n", stderr);
        return 1;
    }
    sprintf(answer, "%s.status", request);
    for (int waited = 0; !(file = fopen(answer, "r")); waited += 10) {
        if (waited > PATIENCE_MS) {
            fputs("stand-in: cl.py does not answer\n", stderr);
            return 1;
        }
        Sleep(10);
    }
    int status = 1;
    fscanf(file, "%d", &status);
    fclose(file);
    relay(request, "err", stderr);
    relay(request, "out", stdout);
    remove(answer);
    remove(request);
    return status;
}
